find_package(nlohmann_json 3.10 REQUIRED)

add_library(MLACReference STATIC
  Arguments.cpp CacheFile.cpp Generate.cpp Numbers.cpp Oracle.cpp Problem.cpp ReadProblem.cpp
  Rows.cpp Safetensors.cpp WriteProblem.cpp)
target_link_libraries(MLACReference PUBLIC MLACBundle PRIVATE nlohmann_json::nlohmann_json)
