# How a project of your own uses an installed Shunt:
#   cmake -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
cmake_minimum_required(VERSION 3.20)
project(hello C)

find_package(Shunt 0.2 REQUIRED)

add_library(stubs STATIC)
shunt_generate(TARGET stubs PROTOS hello.proto)

foreach(program IN ITEMS server client)
  add_executable(${program} ${program}.c)
  target_link_libraries(${program} PRIVATE stubs)
endforeach()
