# In a unity build GCC spends its inlining budget elsewhere, and the warm path slows by 5%.
set_source_files_properties("${CMAKE_CURRENT_LIST_DIR}/pool/warm_path.cpp" PROPERTIES
                            SKIP_UNITY_BUILD_INCLUSION ON)
