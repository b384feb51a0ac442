include(CMakePackageConfigHelpers)

set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/snugfit")
install(TARGETS snugfit EXPORT snugfit-targets)
install(DIRECTORY include/ DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(EXPORT snugfit-targets NAMESPACE snugfit:: DESTINATION "${package_dir}")
write_basic_package_version_file(snugfit-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/snugfit-config.cmake "${PROJECT_BINARY_DIR}/snugfit-config-version.cmake"
        DESTINATION "${package_dir}")
