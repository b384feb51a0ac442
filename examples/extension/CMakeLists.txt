# A project of its own, built against an installed Python package: see docs/install.md.
if(NOT CMAKE_CURRENT_SOURCE_DIR STREQUAL CMAKE_SOURCE_DIR)
  return()
endif()

cmake_minimum_required(VERSION 3.21)
project(sieve LANGUAGES CXX)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(snugfit REQUIRED)

Python_add_library(_sieve MODULE WITH_SOABI sieve.cpp)
target_link_libraries(_sieve PRIVATE snugfit::snugfit)
# sieve.py has the library loaded first, so the module needs to know no path to it.
set_target_properties(_sieve PROPERTIES SKIP_BUILD_RPATH ON)
configure_file(sieve.py sieve.py COPYONLY)
