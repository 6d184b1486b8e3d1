# Lays the listings of the layers over that of the base, and reports whatever would be lost or broken.
#
# composition.sh sets `part` and `layer` before each file. The base is layer 0. listing.sh describes
# the listings, and imgbuild/dockerfile/composition.py the rules. `root` is where the base's files are.
BEGIN {
  FS = "\t"
  owner[0] = "the base"
  PLAIN_FOLDER = "755 0"
  # Caches and indexes, which every install writes anew.
  REMADE = "/__pycache__/[^/]*\\.pyc$|^/etc/ld\\.so\\.cache$|/share/info/dir$|/perllocal\\.pod$"
}

part == "rules" {
  if ($1 == "layer") { owner[$2] = $4; advice_to_win[$2] = $5; source[$2] = $6; layers = $2 + 0 }
  if ($1 == "stray") stray = $2
  if ($1 == "replaces") named[++names] = $2 FS $3
  rule[$1, $2, $3] = 1
  next
}

part == "paths" { depends[++dependencies] = layer FS $0; next }

$2 == "calls" { calls[layer, $1] = $3; next }

$2 == "lfs" { if (("from-git", layer, "") in rule) pointer[++pointers] = layer FS $1 FS field($1, 6); next }

layer == 0 { type[$1] = $2; entry[$1] = $0; next }

{
  if (layer != current_layer) begin_layer()
  path = $1
  if (index(path, "/.wh.")) { delete_path(path); next }
  if (!(owner[layer] in installs) && $2 != "d" && path !~ /^\/etc\/imgbuild\/|\.dist-info\//) installs[owner[layer]] = 1
  if (names) note_named(path)
  if (!exists(path)) {
    if ($2 == "d") emptied_by[path] = set_by[path] = layer
  } else if (type[path] == "d" && $2 == "d") check_folder(path)
  else if (type[path] == "d" || $2 == "d") refuse_type(path)
  else check_file(path)
  type[path] = $2; entry[path] = $0; held_by[path] = layer
}

END {
  for (n = 1; n <= dependencies; n++) check_dependency(depends[n])
  for (n = 1; n <= names; n++) check_named(named[n])
  for (n = 1; n <= pointers; n++) check_pointer(pointer[n])
  for (layer = 1; layer <= layers; layer++) check_not_empty()
  for (n = 1; n <= problems; n++) {
    key = problem[n]
    print "error: " key ": " examples[key] (count[key] > 3 ? " and " count[key] - 3 " more" : "")
    print "-> " advice[key]
  }
  exit problems > 0
}

# ---- The image so far ----

function parent(path) { sub(/\/[^\/]*$/, "", path); return path }

function field(path, number,    fields) { split(entry[path], fields, FS); return fields[number] }

# Whether a path is in the image so far. Its folder must be. A layer that replaced the folder emptied it.
function exists(path) { return (path in type) && held_by[path] + 0 >= emptied_by[parent(path)] + 0 }

# Returns the real path, with a / at its end, or "" if there is no such file. A container fills /dev and such.
function resolve(path,    real, rest, name, links) {
  for (rest = path "/"; rest != ""; ) {
    name = substr(rest, 1, index(rest, "/") - 1)
    rest = substr(rest, length(name) + 2)
    if (name == "..") real = parent(real)
    else if (name == "" || name == ".") continue
    else if (real == "" && name ~ /^(dev|proc|run|sys)$/) return "/" name "/" rest
    else if (!exists(real "/" name)) return ""
    else if (type[real "/" name] != "l") real = real "/" name
    else if (++links > 40) return ""
    else {
      rest = field(real "/" name, 5) "/" rest
      if (rest ~ /^\//) real = ""
    }
  }
  return real "/"
}

function leads_to_folder(path,    real) {
  real = parent(resolve(path))
  return real == "" ? resolve(path) == "/" : (real in type) && type[real] == "d"
}

# ---- What the release allows ----

function is_accepted(kind, path, prefix) {
  for (; path != ""; path = parent(path)) if (("accept", kind, prefix path) in rule) return 1
  return 0
}

# Finds the real paths of this layer's 'build.replaces', since the release may name them through links.
function begin_layer(    n, fields, real) {
  current_layer = layer
  for (n = 1; n <= names; n++) {
    split(named[n], fields, FS)
    if (fields[1] != layer) continue
    name_in_release[layer, fields[2]] = fields[2]
    if (real = resolve(parent(fields[2]))) name_in_release[layer, real substr(fields[2], length(parent(fields[2])) + 2)] = fields[2]
    if (real = resolve(fields[2])) name_in_release[layer, parent(real)] = fields[2]
  }
}

function note_named(path) { if ((layer, path) in name_in_release) is_installed[owner[layer], name_in_release[layer, path]] = 1 }

function is_named(by, path) {
  for (; path != ""; path = parent(path)) if ((by, path) in name_in_release) return 1
  return 0
}

# ---- The checks ----

function refuse(what, example, how) {
  what = owner[layer] " " what
  if (!(what in count)) { problem[++problems] = what; advice[what] = how }
  if (++count[what] <= 3) examples[what] = examples[what] (count[what] > 1 ? ", " : "") example
}

function advice_to_accept(kind, example) {
  return "If it is right as it is, add '" example "' to the list 'accept." kind "'."
}

function delete_path(path) {
  if (("deletes", layer, "") in rule) {
    sub(/\/\.wh\./, "/", path)
    delete type[path]
  } else refuse("installs a name that Docker takes for a deletion", path, "Rename it, or leave it out.")
}

# Returns a mode and an owner to compare.
# The group matters only where it has other rights than everyone.
function access(mode, ids) {
  mode += 0
  if (int(mode / 1000) == 2) mode -= 2000
  if (int(mode / 10) % 10 == mode % 10) sub(/:.*/, "", ids)
  return mode " " ids
}

# Refuses a change of a folder's mode or owner. A layer's plain 755 folder is only a default, so a later
# layer may change that.
function check_folder(path,    before, below, how) {
  before = access(field(path, 3), field(path, 4))
  if (before == access($3, $4)) return
  below = set_by[path] + 0
  set_by[path] = layer
  if ((below && before == PLAIN_FOLDER) || ("folders", layer, below) in rule) return
  if (is_accepted("overwritten", path)) return
  how = field(path, 3) " " field(path, 4) " to " $3 " " $4
  refuse("changes the mode or owner of a folder of " owner[below], path " (" how ")", \
    "Give it the same in both, or use another folder. " advice_to_accept("overwritten", path))
}

function refuse_type(path,    other) {
  other = owner[held_by[path] + 0]
  emptied_by[path] = set_by[path] = layer
  if ($2 != "d") refuse("puts a file or link in the place of a folder of " other, path, "Install it at another path.")
  else if (type[path] != "l") refuse("puts a folder in the place of a file of " other, path, "Install it at another path.")
  else refuse("puts a folder in the place of a link of " other, path " (to " field(path, 5) ")", \
    "Install into the real folder." (held_by[path] ? " A source also follows the links of those in its 'build.needs'." : ""))
}

function hash_in_base(path,    command, line) {
  gsub(/\001/, "\t", path); gsub(/\002/, "\n", path); gsub(/'/, "'\"'\"'", path)
  command = "sha256sum 2>&1 <'" root path "'"
  command | getline line
  close(command)
  return substr(line, 1, 64)
}

function is_same(path, below,    mode) {
  if (type[path] != $2 || field(path, 5) != $5) return 0
  mode = field(path, 3)
  if (int(mode / 100) != int($3 / 100) || mode % 10 != $3 % 10) return 0
  if ($2 != "f") return 1
  # pip and uv each write an entry point's script in their own way.
  if ((layer, path) in calls && (below, path) in calls && calls[layer, path] == calls[below, path]) return 1
  return ($6 "") == (below ? field(path, 6) : hash_in_base(path))
}

function check_file(path,    below, how, is_chosen) {
  below = held_by[path] + 0
  if (owner[below] == owner[layer] || path ~ REMADE || (!below && path ~ /^\/etc\/imgbuild\//)) return
  if (type[path] == "l" && leads_to_folder(path) && !(("folders", layer, below) in rule)) {
    # All that lies behind the link goes with it, so only its own name allows that.
    if (("replaces", layer, path) in rule || ("accept", "overwritten", path) in rule) return
  } else if (("files", layer, below) in rule) return
  else is_chosen = ("preferred", layer, below) in rule || is_named(layer, path) || is_accepted("overwritten", path)
  if (("package", layer, "") in rule && ("package", below, "") in rule && path ~ stray) is_chosen = 1
  if ((is_chosen && !below) || is_same(path, below)) return
  if (is_chosen) { print path >overwritten; return }
  if (is_named(below, path)) how = "Put " owner[below] " before it in 'sources', so that its layer lies on top."
  else how = "Leave it out of one of them. " (advice_to_win[layer] ? advice_to_win[layer] : advice_to_accept("overwritten", path))
  refuse("overwrites files of " owner[below], path, how)
}

function has_program(name,    path) {
  for (path in type) {
    if (substr(path, length(path) - length(name) - 3) == "bin/" name && resolve(path)) return 1
  }
  return 0
}

function check_dependency(line,    fields, file, path) {
  split(line, fields, FS)
  layer = fields[1]; file = fields[3]; path = fields[4]
  if (fields[2] == "via") {
    if (resolve(file) != path "/")
      refuse("installs through a link that the image does not have", file " (to " path "/)", "Install into the real folder.")
    return
  }
  if (fields[2] == "misplaced") return check_misplaced(file)
  if ((layer, file) in is_broken || is_accepted("build-path", file)) return
  if (fields[2] == "runs" && !(path in is_program)) is_program[path] = has_program(path)
  if (fields[2] == "runs" ? is_program[path] : resolve(path)) return
  is_broken[layer, file] = 1
  if (path == file) path = field(resolve(parent(file)) substr(file, length(parent(file)) + 2), 5)
  refuse("installs files that need what only the build had", file " (needs " path ")", \
    "Install with DESTDIR=$OUT and the final prefix, copy what is needed into $OUT, or add its package to 'apt.run'. " \
    advice_to_accept("build-path", file))
}

function check_misplaced(path) {
  if ((exists(path) && held_by[path] + 0 >= layer + 0) || path ~ REMADE) return
  if (is_accepted("not-installed", path, source[layer] ":")) return
  refuse("writes files outside $OUT, which the image does not get", path, \
    "Install them below $OUT, or below /tmp if only the build needs them. " \
    advice_to_accept("not-installed", source[layer] ":" path) " A folder may be named too.")
}

function check_named(line,    fields) {
  split(line, fields, FS)
  layer = fields[1]
  if (!is_installed[owner[layer], fields[2]]++)
    refuse("does not install what its 'build.replaces' names", fields[2], "Correct it, or take it out.")
}

# Refuses a Git LFS pointer that is still in the image. A higher layer may have put the real file there.
function check_pointer(line,    fields, path) {
  split(line, fields, FS)
  layer = fields[1]; path = fields[2]
  if (!exists(path) || field(path, 6) != fields[3] || is_accepted("lfs-pointer", path)) return
  refuse("installs Git LFS pointers in the place of their files", path, \
    "Give each file's URL in 'build.downloads', or its content in 'files'. " advice_to_accept("lfs-pointer", path))
}

function check_not_empty() {
  if (!(("installs", layer, "") in rule) || owner[layer] in installs || ("accept", "no-files", source[layer]) in rule) return
  if (("package", layer, "") in rule)
    refuse("installs nothing", "its wheel holds only metadata", \
      "Correct the project's list of packages. " advice_to_accept("no-files", source[layer]))
  else refuse("installs nothing", "its build leaves no file below $OUT", \
    "Only those enter the image, as with 'make install DESTDIR=$OUT'. " advice_to_accept("no-files", source[layer]))
}
