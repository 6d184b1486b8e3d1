# shellcheck shell=bash disable=SC2154,SC2034
# Sourced by compiler.sh, whose variables it reads and sets. Makes an nvcc command yield only the code
# that the GPU would run: its own machine code, or else the PTX that the driver would choose, assembled.
#
# nvcc's dry run says what a command yields, however that is spelled, and then confirms the new command.

# list_code ARGUMENT... Prints a line for each thing that bears on the choice:
#
#   elf REAL VIRTUAL, ptx VIRTUAL VIRTUAL   code that is compiled, as in "elf 121 80"
#   link REAL REAL                          code that the device link makes
#   input FILE                              a file that the device link may read
#   obstacle TEXT                           why the command cannot be changed
list_code() {
  LC_ALL=C "$compiler" --dryrun "$@" 2>&1 </dev/null | LC_ALL=C awk -F '"' '
    function after(text, start, value) {
      return match(text, start value) ? substr(text, RSTART + length(start), RLENGTH - length(start)) : ""
    }
    /Cannot find valid GPU/ { print "obstacle -arch=native finds no GPU in a build" }
    / -D__CUDACC_RDC__/ { print "obstacle relocatable device code must match its device link" }
    /^#\$ [^ ]*cicc"? / { virtual[after($0, " -o \"", "[^\"]*")] = after($0, " -arch compute_", "[0-9a-z]+") }
    /^#\$ ptxas / { for (i = 2; i < NF; i += 2) if ($i in virtual) virtual[after($0, " -o \"", "[^\"]*")] = virtual[$i] }
    /^#\$ nvlink / {
      for (i = 2; i < NF; i += 2) {
        if ($(i - 1) ~ / -L$/) folders[$i]
        else if ($i ~ /^-L/) folders[substr($i, 3)]
        else if ($(i - 1) !~ / -o $/ && $i !~ /tmpxft_/) print "input", $i
      }
      for (i = split($0, words, " "); i; i--) if (words[i] ~ /^-l/ && words[i] != "-lcudadevrt")
        for (folder in folders) print "input", folder "/lib" substr(words[i], 3) ".a"
    }
    /^#\$ fatbinary / {
      if (!/ --embedded-fatbin=/) print "obstacle a fat binary in a file of its own may be chosen by its name"
      for (i = 2; i < NF; i += 2) {
        if ($i !~ /^--image/) continue
        kind = after($i, "kind=", "[a-z]+")
        real = after($i, ",sm=", "[0-9a-z]+")
        file = after($i, ",file=", ".*")
        if (kind == "elf" && / -link /) print "link", real, real
        else if (kind ~ /^(elf|ptx)$/ && file in virtual) print kind, real, virtual[file]
        else if (kind == "nvvm") print "obstacle link-time optimisation makes its code in the device link\nlto", real, real
        else print "obstacle it holds code that nvcc does not compile from CUDA source\nother", real, real
      }
    }' | LC_ALL=C sort -u
}

# choose_code GPU, with the lines of list_code as input. Prints "REAL VIRTUAL" for each piece of machine
# code to make, or "obstacle TEXT", or nothing if the command has only code for the GPU already.
choose_code() {
  LC_ALL=C awk -v gpu="$1" '
    function number(arch) { sub(/[af]$/, "", arch); return arch + 0 }
    function runs(arch) {
      # The embedded GPUs, 8.7, 8.8 and 10.1, share their machine code with no other.
      if (arch ~ /a$|^(87|88|101)/) return number(arch) == gpu
      return int(number(arch) / 10) == int(gpu / 10) && number(arch) <= gpu
    }
    function compiles(arch) { return arch ~ /[af]$/ ? runs(arch) : number(arch) <= gpu }
    function rank(arch) { return number(arch) * 3 + (arch ~ /a$/ ? 2 : arch ~ /f$/) }
    $1 == "link" { linked[$2 " " $3] = $2; links++ }
    $1 == "elf" { machine[$2 " " $3] = $2 }
    $1 == "ptx" { ptx[$3] }
    $1 ~ /^(lto|other)$/ && !runs($2) { foreign = 1 }
    $1 ~ /^(elf|ptx|lto|other)$/ { compiled++ }
    END {
      if (!compiled && !links) exit
      if (!compiled) for (code in linked) machine[code] = linked[code]
      for (code in machine) if (runs(machine[code]) && number(machine[code]) > newest) newest = number(machine[code])
      # Where several are meant for the GPU, all stay, and the driver chooses as before.
      for (code in machine) {
        if (runs(machine[code]) && (number(machine[code]) == newest || machine[code] ~ /f$/)) {
          kept = kept code "\n"
          split(code, pair, " ")
          used[number(pair[2])]
        } else foreign = 1
      }
      for (arch in ptx) if (!(number(arch) in used)) foreign = 1
      if (!foreign) exit
      if (kept) { printf "%s", kept; exit }
      # A link with no relocatable code makes an empty unit, which suits any GPU.
      if (!compiled) { print gpu, gpu; exit }

      for (arch in ptx) if (compiles(arch) && rank(arch) > rank(best)) best = arch
      if (!best) { print "obstacle none of its code can run on this GPU"; exit }
      for (arch in ptx) if (compiles(arch) && arch ~ /f$/ && best !~ /[af]$/) {
        print "obstacle the driver could choose compute_" arch " or compute_" best
        exit
      }
      print gpu substr(best, length(number(best)) + 1), best
    }' | LC_ALL=C sort
}

# split_options TEXT. Sets `words` to those of an options file or a variable, with their quotes.
split_options() {
  mapfile -t words < <(LC_ALL=C grep -oE '([^[:space:]"\\]|\\.?|"([^"\\]|\\.)*")+' <<<"$1")
}

# Removes from `words` the options that choose architectures. An options file that has some is
# replaced by a copy without them, named by its content so that the compiler cache can hit.
remove_architectures() {
  local kept=() option
  set -- "${words[@]}"
  while (($#)); do
    option=${1//\"/}
    case $option in
      -gencode | --generate-code | -arch | --gpu-architecture | -code | --gpu-code) shift ;;
      -gencode=* | --generate-code=* | -arch=* | --gpu-architecture=* | -code=* | --gpu-code=*) ;;
      -optf | --options-file) kept+=("$1" "$(copy_options_files "${2:-}")") && shift ;;
      -optf=* | --options-file=*) kept+=("${option%%=*}=$(copy_options_files "${option#*=}")") ;;
      -X*=* | --*-options=*) kept+=("$1") ;;
      -X[a-z]* | --*-options) kept+=("${@:1:2}") && shift ;;
      *) kept+=("$1") ;;
    esac
    shift || break
  done
  words=("${kept[@]}")
}

# copy_options_files FILE,... Prints the list to use in their place.
copy_options_files() {
  local files index words before copy
  IFS=, read -ra files <<<"${1//\"/}"
  for index in "${!files[@]}"; do
    split_options "$(<"${files[index]}")"
    before=${words[*]}
    remove_architectures
    if [[ ${words[*]} == "$before" ]]; then continue; fi
    copy=$state/options.$(sha1sum <<<"${words[*]}" | cut -d ' ' -f 1)
    printf '%s\n' "${words[*]}" >"$copy.$BASHPID" && mv "$copy.$BASHPID" "$copy"
    files[index]=$copy
  done
  (IFS=, && echo "${files[*]}")
}

# without_architectures TEXT
without_architectures() {
  local words
  split_options "$1"
  remove_architectures
  printf '%s' "${words[*]}"
}

# links_relocatable_code, with the lines of list_code as input.
links_relocatable_code() {
  local kind file
  while read -r kind file; do
    if [[ $kind != input || ! -f $file ]]; then continue; fi
    if [[ $file == *.cubin || $file == *.fatbin ]] || grep -qaE '__nv_relfatbin|^!<thin>' "$file"; then return; fi
  done
  return 1
}

# Rewrites `arguments` and nvcc's two variables, or sets `reason` if other code has to stay.
retarget() {
  local gpu code chosen obstacle real virtual words prepend append
  # CMake compares what this compile yields with what it asked for.
  if [[ ${arguments[*]} == *CMakeCUDACompilerId.cu* ]]; then return; fi
  gpu=$(tr -cd 0-9 <"$state/retarget")
  # A command that nvcc refuses is left to fail in its own words.
  code=$(list_code "${arguments[@]}") || return 0
  chosen=$(choose_code "$gpu" <<<"$code")
  if [[ ! $chosen ]]; then return; fi

  obstacle=$(sed -n '/^obstacle /{s///p;q}' <<<"$code"$'\n'"$chosen")
  if [[ ! $obstacle ]] && links_relocatable_code <<<"$code"; then obstacle='it links relocatable device code'; fi
  if [[ $obstacle ]]; then
    reason=$obstacle
    return
  fi

  prepend=$(without_architectures "${NVCC_PREPEND_FLAGS:-}")
  append=$(without_architectures "${NVCC_APPEND_FLAGS:-}")
  words=("${arguments[@]}")
  remove_architectures
  while read -r real virtual; do words+=("-gencode=arch=compute_$virtual,code=sm_$real"); done <<<"$chosen"

  if ! code=$(NVCC_PREPEND_FLAGS=$prepend NVCC_APPEND_FLAGS=$append list_code "${words[@]}"); then
    reason="nvcc refuses to compile it for sm_$gpu"
  elif ! yields_exactly "$chosen" "$code"; then
    reason='its architectures are given in a way that cannot be rewritten'
  else
    arguments=("${words[@]}")
    export NVCC_PREPEND_FLAGS=$prepend NVCC_APPEND_FLAGS=$append
  fi
}

# yields_exactly CHOSEN CODE. The device link follows the compile, so it counts only where it is alone.
yields_exactly() {
  local made
  made=$(grep -vE '^(input|link) ' <<<"$2") || made=$(grep '^link ' <<<"$2") || return
  [[ $(sed -E 's/^(elf|link) //' <<<"$made") == "$1" ]]
}
