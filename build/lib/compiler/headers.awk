# Prints every path at which a file, if there is one, could change what a unit compiles to:
#
#   awk -f headers.awk SEARCH_FOLDERS COMMAND_LINE DEPFILE
#
# Conditions are not evaluated, so it prints too many paths rather than too few. It fails for a unit
# whose inputs cannot be told from its text.

function tidy(path) {
  while (sub(/^\.\/+/, "", path)) continue
  if (path == "/") return "/."
  sub(/\/+$/, "", path)
  return path == "" ? "." : path
}

function folder_of(path) {
  return sub(/\/[^\/]*$/, "", path) ? (path == "" ? "/." : path) : "."
}

function candidate(path) {
  if (path in printed) return
  printed[path]
  if (path !~ /^\//) path = "./" path
  print path
  print path ".gch"
}

# Names are grouped by their first component, so that each folder is listed once and not searched for each.
function add_name(name, scope,    first) {
  if ((name, scope) in known) return
  known[name, scope]
  first = name
  sub(/\/.*/, "", first)
  if (first != "") names[first, scope] = names[first, scope] "\n" name
  else if (scope == "search" || name ~ /\.(h|hh|hpp|hxx|cuh|inc|inl|def)$/) candidate(name)
}

# A macro can carry a name into any file, so it is looked for beside every header.
function add_possible_names(text,    rest, count, words, i) {
  for (rest = text; match(rest, /"[^"]+"|<[^<>"]+>/); rest = substr(rest, RSTART + RLENGTH - 1))
    add_name(substr(rest, RSTART + 1, RLENGTH - 2), "anywhere")
  if (text !~ /[.\/]/) return
  count = split(text, words, /[^A-Za-z0-9_.\/+-]+/)
  for (i = 1; i <= count; i++) if (words[i] ~ /[A-Za-z0-9_][.\/][A-Za-z]/) add_name(words[i], "anywhere")
}

function read_directive(text, folder,    name) {
  if (match(text, /^[ \t]*#[ \t]*(include|include_next|import)[ \t]*("[^"]+"|<[^>]+>)/)) {
    name = substr(text, 1, RLENGTH - 1)
    sub(/^[^"<]*./, "", name)
    add_name(name, "search")
    if (substr(text, RLENGTH, 1) == "\"") candidate(folder "/" name)
    return
  }
  if (text ~ /__has_include(_next)?[ \t]*\([ \t]*[A-Za-z0-9_]+[ \t]*\(/) exit 1
  if (text ~ /(#|%:|\*\/)[ \t]*(include|import)/) computed = 1
  if (text ~ /["<.\/]/) add_possible_names(text)
}

function read_file(path,    folder, line, text, status) {
  folder = folder_of(path)
  beside[folder]
  candidate(path)
  while ((status = getline line <path) > 0) {
    # The calls of index() only spare most lines the slower patterns.
    if (index(line, ".inc") && line ~ /\.incbin|\.include[ \t]*\\?"/ || index(line, "__TIMESTAMP__")) exit 1
    if (text == "" && !(index(line, "#") || index(line, "%:") || index(line, "__has_include"))) continue
    if (text == "" && line !~ /^[^A-Za-z0-9\/*]*(#|%:)|\*\/[ \t]*#|__has_include/) continue
    text = text line
    if (sub(/\\[ \t\r]*$/, "", text)) continue
    read_directive(text, folder)
    text = ""
  }
  if (status < 0) exit 1
  read_directive(text, folder)
  close(path)
}

# The name in `#include MACRO` is unknown, but it is the end of some dependency's path.
function add_endings(path) {
  do {
    if (path !~ /^\//) add_name(path, "anywhere")
  } while (sub(/^[^\/]*\//, "", path))
}

function print_names(folder, first, scope,    count, list, i) {
  if (!((first, scope) in names)) return
  count = split(names[first, scope], list, "\n")
  for (i = 2; i <= count; i++) candidate(folder "/" list[i])
}

function quoted(text) {
  gsub(/'/, "'\"'\"'", text)
  return "'" text "'"
}

# One `ls` for each folder would be slow, so one `find` lists them all.
function list_folders(    folder, list, command, entry, first) {
  list = ARGV[1] ".all"
  for (folder in beside) print (folder ~ /^\// ? "" : "./") folder >list
  close(list)
  command = "xargs -d '\\n' sh -c 'find -H \"$@\" -mindepth 1 -maxdepth 1' sh <" quoted(list)
  while ((command | getline entry) > 0) {
    folder = tidy(folder_of(entry))
    first = entry
    sub(/.*\//, "", first)
    sub(/\.gch$/, "", first)
    print_entry(folder, first)
  }
  if (close(command)) exit 1
}

function print_entry(folder, first) {
  print_names(folder, first, "anywhere")
  if (folder in searched) print_names(folder, first, "search")
}

BEGIN {
  beside["."]
  while ((getline line <ARGV[1]) > 0) {
    searched[tidy(line)]
    beside[tidy(line)]
  }
  while ((getline line <ARGV[2]) > 0) {
    gsub(/\\"/, "\"", line)
    add_possible_names(line)
  }
  do {
    if ((getline line <ARGV[3]) <= 0) exit 1
    rule = rule line
  } while (sub(/\\$/, " ", rule))
  sub(/^([^:]|:[^ \t])*:/, "", rule)
  gsub(/\\ /, "\001", rule)
  gsub(/\\#/, "#", rule)
  gsub(/\$\$/, "$", rule)
  total = split(rule, files, " ")
  if (!total) exit 1
  for (n = 1; n <= total; n++) {
    gsub(/\001/, " ", files[n])
    files[n] = tidy(files[n])
    read_file(files[n])
  }
  if (computed) for (n = 1; n <= total; n++) add_endings(files[n])
  for (place in beside) {
    print_entry(place, ".")
    print_entry(place, "..")
  }
  list_folders()
}
