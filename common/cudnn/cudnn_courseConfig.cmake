# Defines cudnn_course::cudnn: these headers, cuDNN, the CUDA runtime and the stand-in driver.
# Also the function cudnn_course_add_check.
if(TARGET cudnn_course::cudnn)
  return()
endif()
set(CUDNN_HOME "$ENV{CUDNN_HOME}" CACHE PATH "A cuDNN 9, with include/ and lib/")

# The nvidia/ folder of Python's wheels, where PyTorch keeps its cuDNN.
function(cudnn_course_find_wheels result)
  find_package(Python3 QUIET COMPONENTS Interpreter)
  if(Python3_FOUND)
    execute_process(
      COMMAND "${Python3_EXECUTABLE}" -c "import nvidia; print(*nvidia.__path__, sep=';', end='')"
      OUTPUT_VARIABLE folders ERROR_QUIET)
  endif()
  set(${result} "${folders}" PARENT_SCOPE)
endfunction()

# Adds the first of the homes that has both the header and one of the libraries, so that the two
# are never of different installs.
function(cudnn_course_add_install header libraries homes advice)
  set(multiarch "${CMAKE_LIBRARY_ARCHITECTURE}")
  foreach(home IN LISTS homes)
    file(GLOB headers "${home}/include/${header}" "${home}/include/${multiarch}/${header}")
    file(GLOB found "${home}/lib/${libraries}" "${home}/lib64/${libraries}"
         "${home}/lib/${multiarch}/${libraries}")
    if(headers AND found)
      list(GET headers 0 file)
      list(GET found 0 library)
      get_filename_component(include "${file}" DIRECTORY)
      message(STATUS "cudnn_course: ${library}")
      target_include_directories(cudnn_course_cudnn SYSTEM INTERFACE "${include}")
      target_link_libraries(cudnn_course_cudnn INTERFACE "${library}")
      set(cudnn_course_include "${include}" PARENT_SCOPE)
      return()
    endif()
  endforeach()
  message(FATAL_ERROR "No ${header} with its library in: ${homes}. ${advice}")
endfunction()

# A libcuda.so.1 whose every function fails. It is loaded only where there is no driver, and only
# to plan for a profile: see libraries.h.
function(cudnn_course_add_stand_in cuda_header folder)
  file(READ "${cuda_header}" text)
  string(REGEX MATCHALL "cu[A-Z][A-Za-z0-9_]+" names "${text}")
  list(REMOVE_DUPLICATES names)
  list(TRANSFORM names REPLACE "(.+)" "STUB(\\1)")
  list(JOIN names "\n" stubs)
  file(CONFIGURE OUTPUT "${folder}/stand_in.cpp" @ONLY CONTENT
       "#define STUB(name) extern \"C\" int name() { return 34; }  // a stub's error\n@stubs@\n")
  add_library(cudnn_course_stand_in SHARED "${folder}/stand_in.cpp")
  set_target_properties(cudnn_course_stand_in PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                        LIBRARY_OUTPUT_DIRECTORY "${folder}" CXX_VISIBILITY_PRESET default)
  add_dependencies(cudnn_course_cudnn cudnn_course_stand_in)
  target_compile_definitions(cudnn_course_cudnn INTERFACE
                             COURSE_STAND_IN_DRIVER="$<TARGET_FILE:cudnn_course_stand_in>")
endfunction()

function(cudnn_course_add_target headers)
  add_library(cudnn_course_cudnn INTERFACE)
  add_library(cudnn_course::cudnn ALIAS cudnn_course_cudnn)
  target_compile_features(cudnn_course_cudnn INTERFACE cxx_std_20)
  find_package(Threads REQUIRED)
  target_link_libraries(cudnn_course_cudnn INTERFACE ${CMAKE_DL_LIBS} ${CMAKE_THREAD_LIBS_INIT})
  # RPATH, unlike RUNPATH, outranks LD_LIBRARY_PATH: the cuDNN that was found is the one that loads.
  target_link_options(cudnn_course_cudnn INTERFACE "LINKER:--disable-new-dtags")

  # The link makes #include "cudnn/plan.h" work, whatever this folder is called.
  set(own "${CMAKE_CURRENT_BINARY_DIR}/cudnn_course_generated")
  file(MAKE_DIRECTORY "${own}/include")
  file(CREATE_LINK "${headers}" "${own}/include/cudnn" SYMBOLIC)
  target_include_directories(cudnn_course_cudnn INTERFACE "${own}/include")

  cudnn_course_find_wheels(wheels)
  list(TRANSFORM wheels APPEND /cudnn OUTPUT_VARIABLE cudnn_wheels)
  list(TRANSFORM wheels APPEND /cu13 OUTPUT_VARIABLE cuda_wheels)
  find_package(CUDAToolkit QUIET)
  set(toolkits ${CUDAToolkit_ROOT} ${CUDAToolkit_LIBRARY_ROOT} $ENV{CUDA_HOME} /usr/local/cuda)

  set(homes ${cudnn_wheels} ${toolkits} /usr/local /usr)
  if(CUDNN_HOME)
    set(homes "${CUDNN_HOME}")
  endif()
  # cuDNN comes first, because a toolkit may hold another cudnn.h.
  cudnn_course_add_install(cudnn_version.h libcudnn.so.9 "${homes}" "Name one with CUDNN_HOME.")
  cudnn_course_add_install(cuda_runtime.h libcudart.so.1[0-9] "${toolkits};${cuda_wheels};/usr"
                           "Name a toolkit with CUDAToolkit_ROOT.")
  cudnn_course_add_stand_in("${cudnn_course_include}/cuda.h" "${own}/stand-in")
endfunction()

get_filename_component(cudnn_course_checkout "${CMAKE_CURRENT_LIST_DIR}/../.." ABSOLUTE)
set(CUDNN_COURSE_HOME "${cudnn_course_checkout}" CACHE PATH "The whole course, for `make check`")

# cudnn_course_add_check(NAME test [GPU profile] [WORKING_DIRECTORY folder] COMMAND target args...)
# A CTest test that runs the program under `make check`. It needs no GPU.
function(cudnn_course_add_check)
  cmake_parse_arguments(PARSE_ARGV 0 test "" "NAME;GPU;WORKING_DIRECTORY" "COMMAND")
  if(NOT test_NAME OR "${test_COMMAND}" STREQUAL "" OR test_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "cudnn_course_add_check takes NAME, COMMAND, GPU and WORKING_DIRECTORY")
  endif()
  if(NOT EXISTS "${CUDNN_COURSE_HOME}/scripts/course/checking")
    # The build needs only the headers, so it is the test that fails.
    add_test(NAME "${test_NAME}" COMMAND "${CMAKE_COMMAND}" -E echo
             "make check needs the whole course: name its folder with -DCUDNN_COURSE_HOME=")
    set_tests_properties("${test_NAME}" PROPERTIES FAIL_REGULAR_EXPRESSION "needs")
    return()
  endif()

  list(POP_FRONT test_COMMAND program)
  if(TARGET "${program}")
    set(program "$<TARGET_FILE:${program}>")
  endif()
  set(words "--")
  foreach(word IN LISTS test_COMMAND)  # quoted as for a shell
    string(REPLACE "'" "'\\''" word "${word}")
    string(APPEND words " '${word}'")
  endforeach()
  get_filename_component(folder "${test_WORKING_DIRECTORY}" ABSOLUTE
                         BASE_DIR "${CMAKE_CURRENT_BINARY_DIR}")
  add_test(NAME "${test_NAME}" COMMAND make -sC "${CUDNN_COURSE_HOME}" check "PROGRAM=${program}"
           "GPU=${test_GPU}" "ARGS=${words}")
  set_tests_properties("${test_NAME}" PROPERTIES ENVIRONMENT "PWD=${folder}"
                       SKIP_REGULAR_EXPRESSION "VERDICT: SKIP[^\n]*\n$")
endfunction()

cudnn_course_add_target("${CMAKE_CURRENT_LIST_DIR}")
