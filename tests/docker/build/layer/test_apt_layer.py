"""What apt installs, upgrades and deletes becomes the same layers on every build."""

import tarfile

from support import engines

PEM = "printf -- '-----BEGIN EC PRIVATE KEY-----\\n%s\\n' $RANDOM"


def base_with(ws, docker, deb, more=""):
    steps = f"COPY {deb.name} /tmp\nRUN --network=none dpkg -i /tmp/*.deb\n{more}"
    (deb.parent / "Dockerfile").write_text(f"FROM {engines.DEBIAN}\n{steps}")
    docker("buildx", "build", f"--tag={ws.name}:base", deb.parent)
    return f"{ws.name}:base"


def test_an_upgrade_that_deletes_nothing_has_one_identity_with_plain_buildx_too(ws, docker):
    ws.release(apt={"run": ["libexpat1-dev"]})
    assert "upgrades libexpat1 of the base" in ws.build().err
    assert "~old" not in docker.shell(ws.tag, "dpkg-query --show libexpat1")
    ws.run("reproduce", "r1")
    assert docker.layers(docker.build_plain(ws)) == docker.layers(ws.tag)


def test_an_upgrade_that_deletes_files_repeatably_equals_a_real_install(
    ws, docker, archive, new_engine, monkeypatch
):
    before = """
        mkdir -p 'opt/t/a folder/sub' opt/t/to-link opt/t/private lib
        touch 'opt/t/a folder/sub/file' opt/t/to-link/file opt/t/to-folder opt/t/private/gone
        touch opt/t/private/stays lib/libold.txt && chmod 710 opt/t/private
        """
    after = """
        mkdir -p opt/t/to-folder opt/t/private && chmod 710 opt/t/private
        touch opt/t/private/stays opt/t/to-folder/file && ln opt/t/to-folder/file opt/t/hard
        """
    old = archive.add("libtool1", "1.0", "usr/share/old", fill=before)
    base = base_with(ws, docker, old)
    script = "ln -s private /opt/t/to-link && rm /usr/bin/tac"
    new = archive.add("libtool1", "2.0", "usr/share/new", fill=after, postinst=script)
    archive.add("tool", "1.0", "usr/share/tool", "libtool1 (>= 2)")
    archive.release("tool", base=base)

    places = "/opt /usr/bin /usr/lib /usr/share/old /usr/share/new"
    listing = f"find {places} -maxdepth 4 -printf '%p %y %m %u %l\\n' 2>/dev/null | sort"
    install = f"dpkg -i /new.deb >/dev/null && {listing}"
    real = docker("run", "--rm", "--network=none", f"-v{new}:/new.deb", base, "sh", "-c", install)
    assert "/opt/t/to-link l" in real and "/usr/lib/libold.txt" not in real

    identity = ws.build().json["identity"]
    assert docker.shell(ws.tag, listing) == real
    assert docker.shell(docker.build_plain(ws), listing) == real
    ws.run("reproduce", "r1")

    other = new_engine("containerd")
    docker.give(base, other)
    monkeypatch.setenv("DOCKER_HOST", other.host)
    assert ws.build().json["identity"] == identity
    assert other.shell(ws.tag, listing) == real


def test_the_layer_has_no_empty_folder_that_the_base_has_already(ws, docker, archive, tmp_path):
    """Docker's classic store leaves those out whenever it writes a layer by comparing files."""
    script = "touch /srv /var/local/gone && rm /var/local/gone && chmod 700 /mnt && chown 5 /media"
    archive.add("tool", "1.0", "usr/share/tool", fill="mkdir -p 'opt/a new/one'", postinst=script)
    archive.release("tool", base=engines.DEBIAN)
    ws.build()
    docker("save", f"--output={tmp_path}/image.tar", ws.tag)
    with tarfile.open(tmp_path / "image.tar") as image:
        blob = image.extractfile("blobs/" + docker.layers(ws.tag)[-2].replace(":", "/"))
        with tarfile.open(fileobj=blob) as layer:
            folders = {entry.name for entry in layer if entry.isdir()}
            parents = {name.rpartition("/")[0] for name in layer.getnames()}
    assert folders - parents == {"opt/a new/one", "mnt", "media"}
    assert docker.shell(ws.tag, "stat -c %a /srv /var/local /mnt").split() == ["755", "2775", "700"]


def test_files_are_deleted_from_a_base_whose_user_is_not_root(ws, docker, archive):
    old = archive.add("libtool1", "1.0", "usr/share/old")
    base = base_with(ws, docker, old, "USER 1000\nWORKDIR /srv\nEXPOSE 80\nSTOPSIGNAL SIGINT")
    archive.add("libtool1", "2.0", "usr/share/new")
    archive.add("tool", "1.0", "usr/share/tool", "libtool1 (>= 2)")
    archive.release("tool", base=base)
    assert "upgrades libtool1 of the base" in ws.build().err
    assert docker.shell(ws.tag, "ls /usr/share | grep -xE 'old|new'") == "new"
    theirs, ours = (docker.inspect(image)["Config"] for image in (base, ws.tag))
    for setting in ("User", "WorkingDir", "ExposedPorts", "StopSignal", "Cmd"):
        assert ours[setting] == theirs[setting]


def test_real_system_services_leave_no_file_of_one_machine(ws, docker):
    ws.release(base=engines.DEBIAN, apt={"run": ["systemd", "dbus", "openssh-server"]})
    assert "private keys that apt packages generated are left out" in ws.build().err
    found = "find /etc/machine-id /var/lib/dbus /etc/ssh/ssh_host* -type f -printf '%p %s' || true"
    assert docker.shell(ws.tag, found) == "/etc/machine-id 0"
    ws.run("reproduce", "r1")


def test_only_what_a_script_writes_for_one_run_is_left_out(ws, docker, archive):
    per_run = (
        "/var/lib/systemd/random-seed /var/lib/urandom/random-seed /var/cache/tool/index "
        "/var/log/tool/install.log /var/tmp/tool /etc/munge/munge.key /etc/nvme/hostnqn"
    )
    script = f"""
        for file in {per_run}; do install -D <(date +%N) $file; done
        {PEM} >/etc/tool/generated.pem
        echo "tool:!:$(($(date +%s) / 86400))::::::" >>/etc/shadow
        echo kept >/etc/tool/generated.conf
        """
    fill = f"mkdir -p etc/tool && {PEM} >etc/tool/shipped.pem"
    archive.add("tool", "1.0", "var/cache/tool/shipped", fill=fill, postinst=script)
    archive.release("tool", base=engines.DEBIAN)
    ws.build()
    found = f"find {per_run} /etc/tool /var/cache/tool -type f 2>/dev/null | sort"
    assert docker.shell(ws.tag, f"test -d /var/log/tool && {found}").split() == [
        "/etc/tool/generated.conf",
        "/etc/tool/shipped.pem",
        "/var/cache/tool/shipped",
    ]
    *others, added = docker.shell(ws.tag, "cat /etc/shadow").split()
    assert added == "tool:!:3652::::::"
    assert others == docker.shell(engines.DEBIAN, "cat /etc/shadow").split()
