# All that the build and the tests need, without root. docs/installing.md has the commands.
name: isotrain
channels:
  - conda-forge
  - nodefaults
dependencies:
  - c-compiler
  - cxx-compiler
  - cmake>=3.22
  - ninja
  - make
  - ccache
  - git
  - pkg-config
  - openmpi>=5
  - libhwy
  - hdf5=*=nompi*
  - eigen=3.4
  - cli11
  - fmt
  - nlohmann_json
  - tomlplusplus
  - xxhash
  - zlib
  - libarchive
  - libjpeg-turbo
  - libpng
  - libwebp-base
  - giflib
  - libexif
  - gtest
  - libboost-devel
  - python>=3.10
  - pip
  - nanobind
  - numpy
  - pytest
