# find_package(bookend) gives bookend::bookend, the shared library, and bookend::static.
if(TARGET bookend::bookend)
    return()
endif()
include("${CMAKE_CURRENT_LIST_DIR}/bookendFacts.cmake")

add_library(bookend::bookend SHARED IMPORTED)
set_target_properties(bookend::bookend PROPERTIES
    IMPORTED_LOCATION "${_bookend_libdir}/libbookend${CMAKE_SHARED_LIBRARY_SUFFIX}"
    INTERFACE_INCLUDE_DIRECTORIES "${_bookend_prefix}/include")

add_library(bookend::static STATIC IMPORTED)
set_target_properties(bookend::static PROPERTIES
    IMPORTED_LOCATION "${_bookend_libdir}/libbookend.a"
    INTERFACE_INCLUDE_DIRECTORIES "${_bookend_prefix}/include"
    INTERFACE_LINK_LIBRARIES "${_bookend_system_libraries}")
