# The module through which ranks reach MPI. It lies beside the library, which loads it on demand.
if(WIN32)
  return()
endif()
find_package(MPI QUIET COMPONENTS C)
if(NOT MPI_C_FOUND)
  message(STATUS "No MPI, so no model runs on several ranks; install libopenmpi-dev for that")
  return()
endif()

add_library(brazen_mpi MODULE mpi.c)
target_include_directories(brazen_mpi PRIVATE ${PROJECT_SOURCE_DIR}/include
                                              ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(brazen_mpi PRIVATE MPI::MPI_C)
set_target_properties(brazen_mpi PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                                            INSTALL_RPATH_USE_LINK_PATH ON
                                            BUILD_WITH_INSTALL_RPATH ON)
add_dependencies(brazen_plugins brazen_mpi)
