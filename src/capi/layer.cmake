set_source_files_properties("${CMAKE_CURRENT_LIST_DIR}/errors.cpp" PROPERTIES
                            COMPILE_DEFINITIONS SNUGFIT_VERSION="${PROJECT_VERSION}")
