# shellcheck shell=bash disable=SC2154
# Sourced by ./dev: the linters and the formatters. They run in the root of the checkout.

max_lines=600

# Prints the project's files that match the patterns, committed or not.
list_files() {
  local file
  git ls-files --cached --others --exclude-standard -- "$@" | while read -r file; do
    [[ ! -f $file ]] || echo "$file"
  done
}

cpp_files() { list_files '*.cpp' '*.h' '*.hpp' '*.c'; }
each() { xargs --no-run-if-empty --delimiter='\n' "$@"; }

lint_layout() {
  local status=0
  cpp_files | each "$(llvm_tool clang-format)" --dry-run --Werror || status=1
  list_files '*.cpp' '*.h' '*.hpp' '*.c' '*.td' '*.py' '*.sh' |
    each awk -v most=$max_lines 'FNR == most { print FILENAME " has " most " lines or more"; bad = 1 }
                                 END { exit bad }' || status=1
  return $status
}

lint_shell() { shellcheck --external-sources dev .ci/run scripts/*.sh; }

lint_python() {
  local status=0
  list_files '*.py' | each "$venv/bin/ruff" check --quiet || status=1
  list_files '*.py' | each "$venv/bin/ruff" format --check --quiet || status=1
  return $status
}

# The package and its examples follow pyproject.toml. Each other folder is a root of its own for
# imports, and may import what only a machine with a GPU has.
lint_types() {
  local folder status=0 mypy=("$venv/bin/mypy" --no-error-summary)
  install_python_test_packages || return
  "${mypy[@]}" --cache-dir "$build/mypy-cache/package" || status=1
  for folder in $(list_files '*/*.py' ':!test' ':!python' ':!examples' | cut -d/ -f1 | sort -u); do
    list_files "$folder/*.py" | each "${mypy[@]}" --cache-dir "$build/mypy-cache/other" \
      --ignore-missing-imports || status=1
  done
  return $status
}

# clang-tidy reads the build's precompiled and generated headers, so those alone are built first.
lint_tidy() {
  local headers
  configure || return
  mapfile -t headers < <(ninja -C "$build" -t targets all | sed -n 's/\(\.pch\): .*/\1/p')
  cmake --build "$build" -j "$jobs" --target mlac_generated "${headers[@]}" || return
  list_files '*.cpp' | each -n 1 -P "$jobs" "$(llvm_tool clang-tidy)" -p "$build" --quiet
}

prepare_linters() {
  install_packages
  install_python_tools
  llvm_tool clang-format >/dev/null || die "clang-format 22 is needed"
  git -C "$root" rev-parse --git-dir >/dev/null || die "the linters need a git checkout"
}

run_linters() {
  local name failed=()
  (($#)) || set -- layout shell python types tidy
  for name; do
    declare -F "lint_$name" >/dev/null || die "there is no linter called $name; see ./dev help"
  done
  prepare_linters
  cd "$root" || return
  for name; do
    say "Lint: $name"
    "lint_$name" || failed+=("$name")
  done
  ((${#failed[@]} == 0)) || die "failed: ${failed[*]}. \`./dev format\` mends the formatting."
}

run_formatters() {
  local files
  prepare_linters
  if (($#)); then
    files=$(realpath -e -- "$@")
  else
    cd "$root" || return
    files=$(cpp_files && list_files '*.py')
  fi
  sed -nE '/\.(cpp|h|hpp|c)$/p' <<<"$files" | each "$(llvm_tool clang-format)" -i
  sed -n '/\.py$/p' <<<"$files" | each "$venv/bin/ruff" format --quiet
}
