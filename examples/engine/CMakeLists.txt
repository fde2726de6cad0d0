cmake_minimum_required(VERSION 3.18)
project(engine LANGUAGES CXX)

set(COURSE_URL "" CACHE STRING "A git repository of the course")
if(COURSE_URL)
  include(FetchContent)
  FetchContent_Declare(cudnn_course GIT_REPOSITORY "${COURSE_URL}" GIT_TAG main
                       SOURCE_SUBDIR common/cudnn)
  FetchContent_MakeAvailable(cudnn_course)
elseif(EXISTS "${PROJECT_SOURCE_DIR}/cudnn")
  add_subdirectory(cudnn)  # a copy of common/cudnn/
else()
  find_package(cudnn_course REQUIRED)
endif()

add_executable(engine main.cpp)
target_link_libraries(engine PRIVATE cudnn_course::cudnn)
target_compile_definitions(engine PRIVATE COURSE_NO_SHORT_CHECK)

enable_testing()
cudnn_course_add_check(NAME numbers COMMAND engine)
