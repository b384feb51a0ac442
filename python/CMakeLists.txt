find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_core NB_DOMAIN snugfit NB_SUPPRESS_WARNINGS ${sources})
# It reads CPython's internal headers, whose macros must reach no other file.
set_source_files_properties(bindings/origins/frames.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_compile_definitions(_core PRIVATE SNUGFIT_VERSION="${PROJECT_VERSION}")
target_include_directories(_core PRIVATE "${PROJECT_SOURCE_DIR}/src")
target_link_libraries(_core PRIVATE snugfit::snugfit Threads::Threads)
set(exports "${CMAKE_CURRENT_SOURCE_DIR}/bindings/exports.map")
target_link_options(_core PRIVATE "LINKER:--version-script=${exports}")
set_target_properties(_core PROPERTIES INSTALL_RPATH "$ORIGIN" LINK_DEPENDS "${exports}")

# A wheel cannot hold symbolic links, so the library gets a single name.
if(SKBUILD)
  set_property(TARGET snugfit PROPERTY VERSION)
  set_property(TARGET snugfit PROPERTY SOVERSION)
  install(TARGETS _core LIBRARY DESTINATION snugfit)
endif()
