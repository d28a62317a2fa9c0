# A project of its own, which uses an installed isotrain.
cmake_minimum_required(VERSION 3.22)
project(own_model LANGUAGES CXX)

find_package(isotrain 0.1 REQUIRED)

add_executable(own-model main.cpp)
target_link_libraries(own-model PRIVATE isotrain::isotrain)
