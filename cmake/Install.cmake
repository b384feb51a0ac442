include(CMakePackageConfigHelpers)

set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/snugfit")
if(SNUGFIT_INSTALL_CMAKEDIR)
  set(package_dir "${SNUGFIT_INSTALL_CMAKEDIR}")
endif()
install(TARGETS snugfit EXPORT snugfit-targets)
install(DIRECTORY include/ DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(EXPORT snugfit-targets NAMESPACE snugfit:: DESTINATION "${package_dir}")
write_basic_package_version_file(snugfit-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/snugfit-config.cmake "${PROJECT_BINARY_DIR}/snugfit-config-version.cmake"
        DESTINATION "${package_dir}")

# The pkg-config file and the checker find the rest from where they lie, so the tree can be moved.
file(RELATIVE_PATH pc_to_prefix "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_PREFIX}")
string(REGEX REPLACE "/$" "" pc_to_prefix "${pc_to_prefix}")
cmake_path(APPEND pc_libdir "\${prefix}" "${CMAKE_INSTALL_LIBDIR}")
cmake_path(APPEND pc_includedir "\${prefix}" "${CMAKE_INSTALL_INCLUDEDIR}")
set(pc_static_libs "")
if(NOT BUILD_SHARED_LIBS)
  # What a C compiler does not link by itself.
  set(runtime ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES} ${CMAKE_DL_LIBS})
  list(REMOVE_ITEM runtime ${CMAKE_C_IMPLICIT_LINK_LIBRARIES})
  list(JOIN runtime " -l" runtime)
  set(pc_static_libs "-l${runtime} -pthread")
endif()
configure_file(cmake/snugfit.pc.in snugfit.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/snugfit.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")

if(TARGET snugfit_check_plugin)
  file(RELATIVE_PATH bin_to_lib "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
  set_target_properties(snugfit_check_plugin PROPERTIES INSTALL_RPATH "$ORIGIN/${bin_to_lib}")
  install(TARGETS snugfit_check_plugin)
endif()
