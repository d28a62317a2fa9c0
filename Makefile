# The front door. CMake and Ninja do the building, into $(BUILD)/bin.
#
#   make          install what is missing, and build the binaries
#   make demo     train on Fashion-MNIST, and show that layouts agree bit for bit
#   make test     run every test, or those that match TESTS=REGEX
#   make stand-in  build the CUDA backend over an imitation of a GPU
#   make experiments  build the programs of experiments/
#   make python   build the Python package, into $(BUILD)/python
#   make wheel    pack it with the binaries, into $(BUILD)
#   make install  into PREFIX (/usr/local), under DESTDIR if that is set
#   make deb      make Debian packages in $(BUILD)
#   make aarch64  cross-compile, and hold the result to the golden digests under qemu
#   make sanitize  run the tests under ASan, UBSan and TSan
#   make fuzz     fuzz the parsers
#   make soak     compare 10,000 random layouts and 1,000 killed runs with one rank
#   make lint     check format and lint, with ANALYZE=1 more deeply; `make format` mends the format
#   make gpu-check  build with CUDA, and check everything that needs a GPU
#   make gpu-bundle  pack that check into one archive, for a host that cannot build
#
# CUDA=1 builds the CUDA backend; that is the default where there is a GPU. ARCHS=90 builds it
# for one kind of GPU, and PLUGINS names other builds of it for the bundle.
# WERROR=1 turns compiler warnings into errors. PACKAGES=0 installs nothing.
# TORCH=1 installs PyTorch, without which its tests are skipped; PYTHON=0 leaves the package out.

BUILD ?= build
PREFIX ?= /usr/local
WERROR ?= 0
PACKAGES ?= 1
CUDA ?= $(shell nvidia-smi -L 2>/dev/null | grep -q ^GPU && echo 1 || echo 0)
CMAKE_FLAGS ?=
TESTS ?= .
ARCHS ?=
PLUGINS ?=
PYTHON ?= 1
TORCH ?= 0

install_packages = $(if $(filter 1,$(PACKAGES)),.ci/install-packages.sh $(1),true)
configure = cmake -S . -B $(BUILD) -G Ninja --log-level=WARNING -DISOTRAIN_WERROR=$(WERROR) \
  -DISOTRAIN_CUDA=$(CUDA) $(if $(filter 1,$(CUDA)),-DISOTRAIN_ARCHS="$(ARCHS)") $(CMAKE_FLAGS)
# Ninja's default is more compilers than cores, which only evict each other from the caches.
export CMAKE_BUILD_PARALLEL_LEVEL ?= $(shell nproc)
find_python = .ci/install-python.sh $(BUILD) $(PACKAGES) $(TORCH)

.PHONY: all configure configure-python python wheel stand-in experiments demo test install deb aarch64 sanitize fuzz soak gpu-check gpu-bundle lint format clean
.NOTPARALLEL:

all: configure
	cmake --build $(BUILD) --target installed

configure:
	@$(call install_packages,build)
ifeq ($(CUDA),1)
	@$(call install_packages,cuda)
	@nvcc=$$(.ci/install-cuda.sh $(BUILD) $(PACKAGES)) && CUDACXX=$$nvcc $(configure)
else
	@$(configure)
endif

configure-python: configure
ifeq ($(PYTHON),0)
	@cmake --log-level=WARNING -DISOTRAIN_PYTHON=0 $(BUILD)
else
	@$(call install_packages,python)
	@python=$$($(find_python)) && \
	  cmake --log-level=WARNING -DISOTRAIN_PYTHON=1 -DPython_EXECUTABLE="$$python" $(BUILD)
endif

python: configure-python
	cmake --build $(BUILD) --target _core

wheel: configure
	@$(call install_packages,python)
	python=$$($(find_python)) && ISOTRAIN_CUDA=$(CUDA) CUDACXX=$$(sed -n 's/^CMAKE_CUDA_COMPILER:[A-Z]*=//p' $(BUILD)/CMakeCache.txt) \
	  "$$python" -m pip wheel --no-deps --wheel-dir $(BUILD) .

stand-in experiments: configure
	cmake --build $(BUILD) --target installed $@

demo: all
	@experiments/demo/run.sh $(BUILD)

# On one machine Open MPI ends up with ob1 and vader anyway, after it has looked for networks and
# through the PCI devices. With more tests than cores, a rank that waits leaves its core to another.
test: configure-python
	cmake --build $(BUILD)
	ISOTRAIN_TEST_WHEEL=$(filter 1,$(PACKAGES)) OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader \
	  OMPI_MCA_mpi_yield_when_idle=1 HWLOC_COMPONENTS=-pci,-linuxio,-opencl,-gl OPENBLAS_NUM_THREADS=1 \
	  ctest --test-dir $(BUILD) --parallel $$(($$(nproc) + 2)) --output-on-failure --no-tests=error -R "$(TESTS)"

install: configure
	cmake --build $(BUILD) --target installed
	cmake --install $(BUILD) --prefix "$(subst ~/,$(HOME)/,$(PREFIX))"

deb: configure
	@$(call install_packages,deb)
	cmake --build $(BUILD) --target installed
	cpack --config $(BUILD)/CPackConfig.cmake -B $(BUILD)

aarch64:
	@$(call install_packages,build)
	@$(call install_packages,aarch64)
	tests/portable/aarch64.sh $(BUILD)

sanitize:
	.ci/sanitize.sh $(BUILD)

fuzz:
	.ci/fuzz.sh $(BUILD)

soak: configure
	cmake --build $(BUILD) --target iso-soak
	$(BUILD)/bin/iso-soak

gpu-check:
	$(MAKE) configure CUDA=1
	cmake --build $(BUILD) --target iso-tests
	@experiments/gpu_check/run.sh $(BUILD)/bin

gpu-bundle:
	$(MAKE) configure CUDA=1
	@$(call install_packages,bundle)
	cmake --build $(BUILD) --target iso-tests
	@experiments/gpu_check/bundle.sh $(BUILD) $(PLUGINS)

lint format: configure-python
	@$(call install_packages,lint)
	@.ci/lint.sh $(BUILD) $@

clean:
	rm -rf $(BUILD)
