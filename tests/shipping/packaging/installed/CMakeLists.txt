cmake_minimum_required(VERSION 3.21)
project(uses_installed_snugfit LANGUAGES ${LANGUAGE})

find_package(snugfit 0.1 REQUIRED)
add_executable(use "${SOURCE}")
target_link_libraries(use PRIVATE snugfit::snugfit)
