# A plug-in needs snugfit's headers, and does not link to the library.
add_library(acme MODULE acme.c)
target_include_directories(acme PRIVATE "${PROJECT_SOURCE_DIR}/include")
set_target_properties(acme PROPERTIES C_STANDARD 11 C_EXTENSIONS OFF)
