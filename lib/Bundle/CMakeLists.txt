find_package(nlohmann_json 3.10 REQUIRED)

add_library(MLACBundle STATIC Bundle.cpp Files.cpp Formats.cpp Names.cpp Spec.cpp Tuning.cpp)
target_link_libraries(MLACBundle PRIVATE nlohmann_json::nlohmann_json)
