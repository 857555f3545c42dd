# shellcheck shell=bash disable=SC2154
# Sourced by ./dev: finds MLIR 22, and installs the system's packages and the Python environment.

mlir_packages=(libmlir-22-dev mlir-22-tools llvm-22-dev llvm-22-tools liblld-22-dev)
clang_packages=(clang-22 lld-22 libclang-rt-22-dev clang-format-22 clang-tidy-22)
base_packages=(g++ cmake ninja-build ccache git ca-certificates python3-venv python3-dev python3-numpy shellcheck
  zlib1g-dev libzstd-dev libgtest-dev libgmock-dev nlohmann-json3-dev libcli11-dev)
# Not every distribution has these. Kernels with a soft cap need ROCm's device libraries, and the
# tests that hold our declarations against HIP's own are skipped without its headers.
optional_packages=(libamdhip64-dev rocm-device-libs)

has() { command -v "$1" >/dev/null; }

# Prints the prefix of an installed MLIR 22.
find_mlir() {
  local prefix prefixes
  IFS=: read -ra prefixes <<<"${CMAKE_PREFIX_PATH:-}:${CONDA_PREFIX:-}:/usr/lib/llvm-22:/usr/local:/usr"
  for prefix in "${prefixes[@]}"; do
    if [[ -n $prefix && -f $prefix/lib/cmake/mlir/MLIRConfig.cmake ]] &&
      grep -qs 'set(LLVM_VERSION_MAJOR 22)' "$prefix/lib/cmake/llvm/LLVMConfig.cmake"; then
      echo "$prefix"
      return
    fi
  done
  return 1
}

# Prints the path of one of LLVM 22's programs.
llvm_tool() {
  local prefix
  command -v "$1-22" || { prefix=$(find_mlir) && command -v "$prefix/bin/$1"; }
}

as_root() {
  if ((EUID == 0)); then
    "$@"
  elif has sudo; then
    sudo "$@"
  else
    die "this needs root or sudo: $*"
  fi
}

is_installed() { [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$1" 2>/dev/null) =~ (^|$'\n')installed ]]; }
is_offered() { [[ $(LC_ALL=C apt-cache policy "$1" 2>/dev/null) =~ Candidate:\ [0-9] ]]; }

missing_packages() {
  local prefix package wanted=("${base_packages[@]}")
  prefix=$(find_mlir) || prefix=/usr/lib/llvm-22
  if [[ $prefix == /usr/lib/llvm-22 ]]; then
    wanted+=("${mlir_packages[@]}" "${clang_packages[@]}")
  elif [[ ! -x $prefix/bin/clang++ ]]; then
    optional_packages+=("${clang_packages[@]}")
  fi
  for package in "${wanted[@]}"; do
    is_installed "$package" || echo "$package"
  done
  for package in "${optional_packages[@]}"; do
    is_installed "$package" || ! is_offered "$package" || echo "$package"
  done
}

# Debian 12 has LLVM 22 in its security archive, which a root made by debootstrap does not list.
add_debian_security_archive() {
  local mirror list=/etc/apt/sources.list.d/bookworm-security.list
  # shellcheck disable=SC2016
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Codename: bookworm' | sed -n 1p)
  [[ -n $mirror && ! -e $list ]] || return 0
  say "Adding Debian's security archive, which has LLVM 22, as $list"
  echo "deb ${mirror%/}-security bookworm-security main" | as_root tee "$list" >/dev/null
  as_root apt-get update -qq || true
  is_offered libmlir-22-dev || as_root rm "$list"
}

# Elsewhere than on Debian and its relatives, CMake says what is missing.
install_packages() {
  has apt-get && has dpkg-query || return 0
  local missing
  [[ -n $(missing_packages) ]] || return 0
  as_root apt-get update -qq || say "Some package lists could not be updated"
  if ! find_mlir >/dev/null; then
    is_offered libmlir-22-dev || add_debian_security_archive
    is_offered libmlir-22-dev ||
      die "apt does not offer libmlir-22-dev. README.md says how to get MLIR 22 on other systems."
  fi
  mapfile -t missing < <(missing_packages)
  say "Installing ${missing[*]}"
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends -o Dpkg::Use-Pty=0 "${missing[@]}"
}

# Installs a requirements file, with any options for pip, unless the environment already has this version of it.
install_requirements() {
  local installed=$venv/mlac-${1//\//-}
  if [[ ! -x $venv/bin/pip ]]; then
    python3 -m venv "$venv"
  fi
  if ! cmp -s "$root/$1" "$installed"; then
    say "Installing $1 into $venv"
    "$venv/bin/python" -m pip install --quiet --no-compile --disable-pip-version-check "${@:2}" -r "$root/$1"
    cp "$root/$1" "$installed"
  fi
}

install_python_tools() { install_requirements scripts/requirements.txt; }

install_python_test_packages() {
  [[ ! -f $root/python/requirements-test.txt ]] || install_requirements python/requirements-test.txt
}

install_engines() { install_requirements python/requirements-engines.txt --no-deps; }
