add_executable(snugfit_replay main.cpp)
target_link_libraries(snugfit_replay PRIVATE snugfit::snugfit)
