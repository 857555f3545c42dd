find_package(nlohmann_json 3.10 REQUIRED)
find_package(ZLIB REQUIRED)

add_library(MLACBundle STATIC
  Bundle.cpp CacheShape.cpp Files.cpp Formats.cpp Migration.cpp Names.cpp Spec.cpp Tuning.cpp)
target_link_libraries(MLACBundle PRIVATE nlohmann_json::nlohmann_json ZLIB::ZLIB)
