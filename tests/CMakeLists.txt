file(GLOB unit_sources CONFIGURE_DEPENDS unit/*.c)
add_executable(unit_tests ${unit_sources})
target_link_libraries(unit_tests PRIVATE brazen_static)

add_executable(run_piped run_piped.c)
target_link_libraries(run_piped PRIVATE brazen_static)
if(BRAZEN_EMULATED)
  return()
endif()

add_executable(brazen_list_operators list_operators.c)
target_link_libraries(brazen_list_operators PRIVATE brazen_static)

# Lets test_numbers.py compare the conversions with ml_dtypes' directly.
add_library(numbers MODULE ../src/base/number.c ../src/base/number_convert.c)
target_include_directories(numbers PRIVATE ../include ../src)
target_link_libraries(numbers PRIVATE m)
set_target_properties(numbers PROPERTIES C_VISIBILITY_PRESET default)

add_subdirectory(standin)
