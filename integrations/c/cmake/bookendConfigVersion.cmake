# Each release keeps the ABI of those before it, so any that is new enough will do.
include("${CMAKE_CURRENT_LIST_DIR}/bookendFacts.cmake")
set(PACKAGE_VERSION "${_bookend_version}")
if(NOT PACKAGE_VERSION VERSION_LESS PACKAGE_FIND_VERSION)
    set(PACKAGE_VERSION_COMPATIBLE TRUE)
endif()
if(PACKAGE_VERSION VERSION_EQUAL PACKAGE_FIND_VERSION)
    set(PACKAGE_VERSION_EXACT TRUE)
endif()
