# The static library that users get. Names such as `arena_release` would clash with theirs, so its
# objects are first joined into one, in which every symbol but the API's can be local.

# json-c and utf8proc go in too, except on a system that has no archives of them.
set(archive_inputs ${json-c_LIBRARY} ${utf8proc_LIBRARY})
set(archive_needs ${archive_inputs})
list(FILTER archive_inputs INCLUDE REGEX "[.]a$")
list(FILTER archive_needs EXCLUDE REGEX "[.]a$")
list(APPEND archive_needs -pthread -lm -ldl)
list(PREPEND archive_inputs $<TARGET_OBJECTS:brazen_objects> $<TARGET_OBJECTS:brazen_llm>)

add_custom_command(
  OUTPUT brazen.o
  COMMAND ${CMAKE_C_COMPILER} -r -nostdlib -Wl,--force-group-allocation ${archive_inputs}
          -o brazen.o
  COMMAND ${CMAKE_OBJCOPY} --wildcard --keep-global-symbol=brazen_* brazen.o
  DEPENDS brazen_objects brazen_llm ${archive_inputs}
  COMMAND_EXPAND_LISTS VERBATIM)
add_library(brazen_archive STATIC brazen.o)
set_target_properties(brazen_archive PROPERTIES OUTPUT_NAME brazen LINKER_LANGUAGE C)
target_link_libraries(brazen_archive INTERFACE ${archive_needs})
