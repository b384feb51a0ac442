# In a unity build GCC spends its inlining budget elsewhere, and the warm path slows by 5%. Vector
# stores to the books cost it too, as the next call's loads stall on them.
set_source_files_properties("${CMAKE_CURRENT_LIST_DIR}/pool/warm_path.cpp"
                            "${CMAKE_CURRENT_LIST_DIR}/pool/bare_path.cpp" PROPERTIES
                            SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -fno-tree-slp-vectorize)
