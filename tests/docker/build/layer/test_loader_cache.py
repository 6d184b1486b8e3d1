"""Libraries that we build are found by the loader, with no step run in the image itself."""

import pytest

COMPILE = "echo 'int answer(void) { return 42; }' | gcc -xc - -shared -Wl,-soname,libours.so.1 -o"
LOAD = "python3 -c 'import ctypes; print(ctypes.CDLL(\"libours.so.1\").answer())'"


def library_in(folder):
    return f"mkdir -p $OUT{folder}", f"{COMPILE} $OUT{folder}/libours.so.1.2"


def test_a_library_in_usr_local_lib_is_found_by_its_soname(ws, docker, commands):
    commands(*library_in("/usr/local/lib"))
    ws.build()
    assert docker.shell(ws.tag, LOAD) == "42"
    ws.run("reproduce", "r1")


def test_a_folder_that_our_build_adds_to_the_loader_settings_is_searched(ws, docker, commands):
    settings = "install -D -m 644 <(echo /opt/ours/lib) $OUT/etc/ld.so.conf.d/ours.conf"
    commands(*library_in("/opt/ours/lib"), settings)
    ws.build()
    assert docker.shell(ws.tag, LOAD) == "42"


@pytest.mark.parametrize("run", [library_in("/opt/private"), ["touch $OUT/data"]])
def test_the_cache_of_the_base_stays_where_we_built_nothing_for_it(ws, docker, commands, run):
    commands(*run)
    ws.build()
    describe = "stat --format=%Y /etc/ld.so.cache"
    assert docker.shell(ws.tag, describe) == docker.shell(ws.defaults["base"], describe)
