# glm53-jovian:r27, rendered by imgbuild. To change it, change the release and render again.
#
# The stages under "Fetch" obtain the inputs and check their hashes. No other stage has a network.
ARG BASE=nvidia/cuda:13.2.0-devel-ubuntu24.04@sha256:a5b6256e470196fc1d5f8f62139d57d3662867746dfe1cb352d7652024047020
ARG TRIMMED_BASE
FROM ${BASE} AS base

FROM base AS root
USER 0
WORKDIR /
ENV SOURCE_DATE_EPOCH=315532800 PYTHONDONTWRITEBYTECODE=1 PYTHONHASHSEED=0 TZ=UTC LC_ALL=C.UTF-8
ENV PYTHONSAFEPATH=

# ---- Fetch. `imgbuild build` hands over each of these inputs from its store instead. ----

FROM root AS fetch.apt
ARG APT_SNAPSHOT="https://snapshot.ubuntu.com/ubuntu/20260907T235959Z/"

FROM fetch.apt AS fetch.tools
RUN --mount=type=secret,id=ca \
    --mount=source=fetch/lib/apt.sh,target=/imgbuild/apt.sh \
    bash /imgbuild/apt.sh tools

FROM fetch.apt AS apt.run-debs.download
RUN --mount=type=secret,id=ca \
    --mount=source=fetch/lib/apt.sh,target=/imgbuild/apt.sh \
    --mount=source=inputs/apt.run-debs,target=/list \
    xargs -x -s 1000000 bash /imgbuild/apt.sh download </list >/debs.tar \
    && mkdir /out && tar -xf /debs.tar -C /out
FROM scratch AS apt.run-debs
COPY --from=apt.run-debs.download /out/ /

FROM fetch.apt AS apt.build-debs.download
RUN --mount=type=secret,id=ca \
    --mount=source=fetch/lib/apt.sh,target=/imgbuild/apt.sh \
    --mount=source=inputs/apt.build-debs,target=/list \
    xargs -x -s 1000000 bash /imgbuild/apt.sh download </list >/debs.tar \
    && mkdir /out && tar -xf /debs.tar -C /out
FROM scratch AS apt.build-debs
COPY --from=apt.build-debs.download /out/ /

FROM fetch.tools AS python.installer.download
ARG PIP_INDEX_URL
ARG PIP_EXTRA_INDEX_URL=""
RUN --mount=type=secret,id=ca \
    --mount=source=fetch/lib/download.py,target=/imgbuild/download.py \
    --mount=source=inputs/python.installer,target=/list \
    python3 /imgbuild/download.py /list /out
FROM scratch AS python.installer
COPY --from=python.installer.download /out/ /

FROM fetch.tools AS python.run-wheels.download
ARG PIP_INDEX_URL
ARG PIP_EXTRA_INDEX_URL=""
RUN --mount=type=secret,id=ca \
    --mount=source=fetch/lib/download.py,target=/imgbuild/download.py \
    --mount=source=inputs/python.run-wheels,target=/list \
    python3 /imgbuild/download.py /list /out
FROM scratch AS python.run-wheels
COPY --from=python.run-wheels.download /out/ /

FROM fetch.tools AS python.build-wheels.download
ARG PIP_INDEX_URL
ARG PIP_EXTRA_INDEX_URL=""
RUN --mount=type=secret,id=ca \
    --mount=source=fetch/lib/download.py,target=/imgbuild/download.py \
    --mount=source=inputs/python.build-wheels,target=/list \
    python3 /imgbuild/download.py /list /out
FROM scratch AS python.build-wheels
COPY --from=python.build-wheels.download /out/ /

FROM fetch.tools AS sdist.instanttensor.file.download
ARG PIP_INDEX_URL
ARG PIP_EXTRA_INDEX_URL=""
RUN --mount=type=secret,id=ca \
    --mount=source=fetch/lib/download.py,target=/imgbuild/download.py \
    --mount=source=inputs/sdist.instanttensor.file,target=/list \
    python3 /imgbuild/download.py /list /out
FROM scratch AS sdist.instanttensor.file
COPY --from=sdist.instanttensor.file.download /out/ /

FROM fetch.tools AS vllm.clone
RUN --mount=type=secret,id=ca --mount=type=secret,id=gitconfig \
    --mount=source=fetch/lib/clone.sh,target=/imgbuild/clone.sh \
    bash /imgbuild/clone.sh https://github.com/voipmonitor/vllm \
        63a82f8d323e8538cbe6f88ae1812a1c01577a0f f54cd9ca2b9434727715197d32150b75e82a9ebf '' integration/glm53-r27-release-20260906

FROM vllm.clone AS vllm.native-tree.make
RUN --network=none \
    --mount=source=fetch/lib/tree.sh,target=/imgbuild/tree.sh \
    --mount=source=inputs/vllm.native-tree,target=/changes \
    bash /imgbuild/tree.sh 6a9e0340bd96d8a7b3d103f69e84436707a2b758
FROM scratch AS vllm.native-tree
COPY --from=vllm.native-tree.make /out/ /

FROM vllm.clone AS vllm.python-tree.make
RUN --network=none \
    --mount=source=fetch/lib/tree.sh,target=/imgbuild/tree.sh \
    --mount=source=inputs/vllm.python-tree,target=/changes \
    bash /imgbuild/tree.sh 28d065d61848968564611e8efe0f3ce6f3520328
FROM scratch AS vllm.python-tree
COPY --from=vllm.python-tree.make /out/ /

FROM vllm.clone AS vllm.patched-tree.make
RUN --network=none \
    --mount=source=fetch/lib/tree.sh,target=/imgbuild/tree.sh \
    --mount=source=inputs/vllm.patched-tree,target=/changes \
    bash /imgbuild/tree.sh 7f4a041c925c5f0bfa03f62596f2030fad36de97
FROM scratch AS vllm.patched-tree
COPY --from=vllm.patched-tree.make /out/ /

FROM fetch.tools AS vllm.dep.cutlass.clone
RUN --mount=type=secret,id=ca --mount=type=secret,id=gitconfig \
    --mount=source=fetch/lib/clone.sh,target=/imgbuild/clone.sh \
    bash /imgbuild/clone.sh https://example.invalid/cutlass \
        da5e086dab31d63815acafdac9a9c5893b1c69e2 e41cda383c529729667cab3511a850d1f501de46 '' ''

FROM vllm.dep.cutlass.clone AS vllm.dep.cutlass.make
RUN --network=none \
    --mount=source=fetch/lib/tree.sh,target=/imgbuild/tree.sh \
    --mount=source=inputs/vllm.dep.cutlass,target=/changes \
    bash /imgbuild/tree.sh fc58deb435855113e2867e6404108c84653ef927
FROM scratch AS vllm.dep.cutlass
COPY --from=vllm.dep.cutlass.make /out/ /

FROM fetch.tools AS vllm.dep.deepgemm.clone
RUN --mount=type=secret,id=ca --mount=type=secret,id=gitconfig \
    --mount=source=fetch/lib/clone.sh,target=/imgbuild/clone.sh \
    bash /imgbuild/clone.sh https://example.invalid/deepgemm \
        8b1392b978f5a03c828dd1711090d7fb50958b8a 8b663a1b56249438ac47787f897d2c00f49fa8b1 '' ''

FROM vllm.dep.deepgemm.clone AS vllm.dep.deepgemm.make
RUN --network=none \
    --mount=source=fetch/lib/tree.sh,target=/imgbuild/tree.sh \
    --mount=source=inputs/vllm.dep.deepgemm,target=/changes \
    bash /imgbuild/tree.sh d8b0f6f5418bfc1f6a2966b2bf949e3bf868f60d
FROM scratch AS vllm.dep.deepgemm
COPY --from=vllm.dep.deepgemm.make /out/ /

FROM fetch.tools AS vllm.dep.deepselect.clone
RUN --mount=type=secret,id=ca --mount=type=secret,id=gitconfig \
    --mount=source=fetch/lib/clone.sh,target=/imgbuild/clone.sh \
    bash /imgbuild/clone.sh https://example.invalid/deepselect \
        3727bbde9cff6a2efc1c1829da978159a91b2445 4bc733eb1597e538afa1fa8762d41f8dd8d890a5 '' ''

FROM vllm.dep.deepselect.clone AS vllm.dep.deepselect.make
RUN --network=none \
    --mount=source=fetch/lib/tree.sh,target=/imgbuild/tree.sh \
    --mount=source=inputs/vllm.dep.deepselect,target=/changes \
    bash /imgbuild/tree.sh 461e7220af878e2f9259270b2bca733c5787dacc
FROM scratch AS vllm.dep.deepselect
COPY --from=vllm.dep.deepselect.make /out/ /

FROM fetch.tools AS vllm.dep.flashkda.clone
RUN --mount=type=secret,id=ca --mount=type=secret,id=gitconfig \
    --mount=source=fetch/lib/clone.sh,target=/imgbuild/clone.sh \
    bash /imgbuild/clone.sh https://example.invalid/flashkda \
        3b225bf26bb8e218928a1fe14751cb48cf31d11b e8cf226562e56d0817462de76a614d32a83409ef '' ''

FROM vllm.dep.flashkda.clone AS vllm.dep.flashkda.make
RUN --network=none \
    --mount=source=fetch/lib/tree.sh,target=/imgbuild/tree.sh \
    --mount=source=inputs/vllm.dep.flashkda,target=/changes \
    bash /imgbuild/tree.sh 1da256544660dfa49eca63005c0d2c80cc083125
FROM scratch AS vllm.dep.flashkda
COPY --from=vllm.dep.flashkda.make /out/ /

FROM fetch.tools AS vllm.dep.flashmla.clone
RUN --mount=type=secret,id=ca --mount=type=secret,id=gitconfig \
    --mount=source=fetch/lib/clone.sh,target=/imgbuild/clone.sh \
    bash /imgbuild/clone.sh https://example.invalid/flashmla \
        a8f794d1251cbfd88a5011445dd5582289c727e4 b132ab07268da74782a9687c4cdd2e936333301b '' ''

FROM vllm.dep.flashmla.clone AS vllm.dep.flashmla.make
RUN --network=none \
    --mount=source=fetch/lib/tree.sh,target=/imgbuild/tree.sh \
    --mount=source=inputs/vllm.dep.flashmla,target=/changes \
    bash /imgbuild/tree.sh 374044c9426de933bf4ba5539cbedd6dd72079c8
FROM scratch AS vllm.dep.flashmla
COPY --from=vllm.dep.flashmla.make /out/ /

FROM fetch.tools AS vllm.dep.fmha-sm100.clone
RUN --mount=type=secret,id=ca --mount=type=secret,id=gitconfig \
    --mount=source=fetch/lib/clone.sh,target=/imgbuild/clone.sh \
    bash /imgbuild/clone.sh https://example.invalid/fmha_sm100 \
        1297cbdd32fe4afd763fe03d3ed86ac9f3fc42dc 4fc968649456deba1637abc77950ff9e8a3a330f '' ''

FROM vllm.dep.fmha-sm100.clone AS vllm.dep.fmha-sm100.make
RUN --network=none \
    --mount=source=fetch/lib/tree.sh,target=/imgbuild/tree.sh \
    --mount=source=inputs/vllm.dep.fmha-sm100,target=/changes \
    bash /imgbuild/tree.sh 845c6896e3fe44cdf9f11ce73965efb9726ffb77
FROM scratch AS vllm.dep.fmha-sm100
COPY --from=vllm.dep.fmha-sm100.make /out/ /

FROM fetch.tools AS vllm.dep.qutlass.clone
RUN --mount=type=secret,id=ca --mount=type=secret,id=gitconfig \
    --mount=source=fetch/lib/clone.sh,target=/imgbuild/clone.sh \
    bash /imgbuild/clone.sh https://example.invalid/qutlass \
        e74319e3405ce6d71965732880f5dc1f52371f64 7c522b19e1341e36c63c86bbd664981dda49cd5e '' ''

FROM vllm.dep.qutlass.clone AS vllm.dep.qutlass.make
RUN --network=none \
    --mount=source=fetch/lib/tree.sh,target=/imgbuild/tree.sh \
    --mount=source=inputs/vllm.dep.qutlass,target=/changes \
    bash /imgbuild/tree.sh ab47ec3daf053c1061474747a19d74fcc4734672
FROM scratch AS vllm.dep.qutlass
COPY --from=vllm.dep.qutlass.make /out/ /

FROM fetch.tools AS vllm.dep.tml-fa4.clone
RUN --mount=type=secret,id=ca --mount=type=secret,id=gitconfig \
    --mount=source=fetch/lib/clone.sh,target=/imgbuild/clone.sh \
    bash /imgbuild/clone.sh https://example.invalid/tml_fa4 \
        b206834606ed5b5f21f8eed6b0683f528ea9cf7d f9419057f1f383b360d854d0d1341956422a2dc3 '' ''

FROM vllm.dep.tml-fa4.clone AS vllm.dep.tml-fa4.make
RUN --network=none \
    --mount=source=fetch/lib/tree.sh,target=/imgbuild/tree.sh \
    --mount=source=inputs/vllm.dep.tml-fa4,target=/changes \
    bash /imgbuild/tree.sh 6526bd3083719d74b81869499884e1fe7f1e7c0b
FROM scratch AS vllm.dep.tml-fa4
COPY --from=vllm.dep.tml-fa4.make /out/ /

FROM fetch.tools AS vllm.dep.triton-kernels.clone
RUN --mount=type=secret,id=ca --mount=type=secret,id=gitconfig \
    --mount=source=fetch/lib/clone.sh,target=/imgbuild/clone.sh \
    bash /imgbuild/clone.sh https://example.invalid/triton_kernels \
        0add68262ab0a2e33b84524346cb27cbb2787356 f91ec6b3895f56c106b5b98839b13bc13431aa79 '' ''

FROM vllm.dep.triton-kernels.clone AS vllm.dep.triton-kernels.make
RUN --network=none \
    --mount=source=fetch/lib/tree.sh,target=/imgbuild/tree.sh \
    --mount=source=inputs/vllm.dep.triton-kernels,target=/changes \
    bash /imgbuild/tree.sh 789d5699e6fb2c66419087415d76e86040b890bd
FROM scratch AS vllm.dep.triton-kernels
COPY --from=vllm.dep.triton-kernels.make /out/ /

FROM fetch.tools AS vllm.dep.vllm-flash-attn.clone
RUN --mount=type=secret,id=ca --mount=type=secret,id=gitconfig \
    --mount=source=fetch/lib/clone.sh,target=/imgbuild/clone.sh \
    bash /imgbuild/clone.sh https://example.invalid/vllm-flash-attn \
        757fd81870a614e1bc9b6662ae817e0073f568bf 871571ac3e802df6e5b498581003a0fd557dd740 '' ''

FROM vllm.dep.vllm-flash-attn.clone AS vllm.dep.vllm-flash-attn.make
RUN --network=none \
    --mount=source=fetch/lib/tree.sh,target=/imgbuild/tree.sh \
    --mount=source=inputs/vllm.dep.vllm-flash-attn,target=/changes \
    bash /imgbuild/tree.sh 618ba80c335468c863da6beeded77cbdefc02c94
FROM scratch AS vllm.dep.vllm-flash-attn
COPY --from=vllm.dep.vllm-flash-attn.make /out/ /

FROM fetch.tools AS lmcache.clone
RUN --mount=type=secret,id=ca --mount=type=secret,id=gitconfig \
    --mount=source=fetch/lib/clone.sh,target=/imgbuild/clone.sh \
    bash /imgbuild/clone.sh https://github.com/local-inference-lab/LMCache \
        822330db1160d2847538d53f9e6f4eeee2404f4d 008ac3e09ae5917aa0849147480d7bd5b9f8b37a '' ''

FROM lmcache.clone AS lmcache.native-tree.make
RUN --network=none \
    --mount=source=fetch/lib/tree.sh,target=/imgbuild/tree.sh \
    --mount=source=inputs/lmcache.native-tree,target=/changes \
    bash /imgbuild/tree.sh 38ab20a0ce765e7bc6e36732efbf4db35477b49b
FROM scratch AS lmcache.native-tree
COPY --from=lmcache.native-tree.make /out/ /

FROM lmcache.clone AS lmcache.python-tree.make
RUN --network=none \
    --mount=source=fetch/lib/tree.sh,target=/imgbuild/tree.sh \
    --mount=source=inputs/lmcache.python-tree,target=/changes \
    bash /imgbuild/tree.sh 99bba0937cb7aacded743042dc3b5da3ff6ec74e
FROM scratch AS lmcache.python-tree
COPY --from=lmcache.python-tree.make /out/ /

FROM lmcache.clone AS lmcache.patched-tree.make
RUN --network=none \
    --mount=source=fetch/lib/tree.sh,target=/imgbuild/tree.sh \
    --mount=source=inputs/lmcache.patched-tree,target=/changes \
    bash /imgbuild/tree.sh a14e1423b77d1baf235af8355fa1becd26e78232
FROM scratch AS lmcache.patched-tree
COPY --from=lmcache.patched-tree.make /out/ /

FROM fetch.tools AS b12x.clone
RUN --mount=type=secret,id=ca --mount=type=secret,id=gitconfig \
    --mount=source=fetch/lib/clone.sh,target=/imgbuild/clone.sh \
    bash /imgbuild/clone.sh https://github.com/voipmonitor/b12x \
        e8ad299b174f16e2e8fb5879bea272f4efbb53f2 f3cd8a9eb00d3226a1acbbed1efedf10cc1c3e71 '' integration/glm53-r27-release-20260906

FROM b12x.clone AS b12x.native-tree.make
RUN --network=none \
    --mount=source=fetch/lib/tree.sh,target=/imgbuild/tree.sh \
    --mount=source=inputs/b12x.native-tree,target=/changes \
    bash /imgbuild/tree.sh 343705ae8bd42a9d6f1840d2d402a8ec5350afa4
FROM scratch AS b12x.native-tree
COPY --from=b12x.native-tree.make /out/ /

FROM b12x.clone AS b12x.python-tree.make
RUN --network=none \
    --mount=source=fetch/lib/tree.sh,target=/imgbuild/tree.sh \
    --mount=source=inputs/b12x.python-tree,target=/changes \
    bash /imgbuild/tree.sh 72782214f3742a54e14b4b313a6062b1be8a677d
FROM scratch AS b12x.python-tree
COPY --from=b12x.python-tree.make /out/ /

FROM b12x.clone AS b12x.patched-tree.make
RUN --network=none \
    --mount=source=fetch/lib/tree.sh,target=/imgbuild/tree.sh \
    --mount=source=inputs/b12x.patched-tree,target=/changes \
    bash /imgbuild/tree.sh 5f24e5af39f7ad764b3ea7e8b7af8ebdc7ff533f
FROM scratch AS b12x.patched-tree
COPY --from=b12x.patched-tree.make /out/ /

# ---- Build ----

FROM root AS apt.run
RUN --network=none \
    --mount=source=build/lib/layer/apt-layer.sh,target=/imgbuild/apt-layer.sh \
    --mount=source=build/lib/layer/apt-install.sh,target=/imgbuild/apt-install.sh \
    --mount=source=build/per-run-files.txt,target=/imgbuild/per-run-files.txt \
    --mount=source=build/lib/layer/seal.sh,target=/imgbuild/seal.sh \
    --mount=source=build/lib/layer/settle.sh,target=/imgbuild/settle.sh \
    --mount=source=build/lib/layer/listing.sh,target=/imgbuild/listing.sh \
    --mount=source=build/lib/layer/build-paths.sh,target=/imgbuild/build-paths.sh \
    --mount=from=apt.run-debs,target=/in/debs \
    bash /imgbuild/apt-layer.sh /apt-layer && bash /imgbuild/seal.sh /apt-layer/files

FROM apt.run AS python.run
RUN --network=none \
    --mount=source=build/lib/wheel/environment.py,target=/imgbuild/environment.py \
    --mount=source=build/lib/wheel/wheels.py,target=/imgbuild/wheels.py \
    --mount=source=build/lib/wheel/bytecode.py,target=/imgbuild/bytecode.py \
    --mount=source=build/lib/layer/seal.sh,target=/imgbuild/seal.sh \
    --mount=source=build/lib/layer/settle.sh,target=/imgbuild/settle.sh \
    --mount=source=build/lib/layer/listing.sh,target=/imgbuild/listing.sh \
    --mount=source=build/lib/layer/build-paths.sh,target=/imgbuild/build-paths.sh \
    --mount=from=python.installer,target=/in/installer \
    --mount=from=python.run-wheels,target=/in/wheels \
    python3 /imgbuild/environment.py \
        --python 3.12 --glibc 2.39 --venv /opt/venv --layer \
    && bash /imgbuild/seal.sh

FROM apt.run AS toolchain.packages
RUN --network=none \
    --mount=source=build/lib/layer/toolchain-packages.sh,target=/imgbuild/toolchain-packages.sh \
    --mount=source=build/lib/layer/apt-install.sh,target=/imgbuild/apt-install.sh \
    --mount=from=apt.build-debs,target=/in/debs \
    bash /imgbuild/toolchain-packages.sh
RUN --network=none \
    --mount=source=build/lib/wheel/environment.py,target=/imgbuild/environment.py \
    --mount=source=build/lib/wheel/wheels.py,target=/imgbuild/wheels.py \
    --mount=source=build/lib/wheel/bytecode.py,target=/imgbuild/bytecode.py \
    --mount=source=build/lib/layer/seal.sh,target=/imgbuild/seal.sh \
    --mount=source=build/lib/layer/settle.sh,target=/imgbuild/settle.sh \
    --mount=source=build/lib/layer/listing.sh,target=/imgbuild/listing.sh \
    --mount=source=build/lib/layer/build-paths.sh,target=/imgbuild/build-paths.sh \
    --mount=from=python.installer,target=/in/installer \
    --mount=from=python.build-wheels,target=/in/wheels \
    python3 /imgbuild/environment.py \
        --python 3.12 --glibc 2.39 --venv /opt/venv
ENV VIRTUAL_ENV=/opt/venv PATH=/opt/venv/bin:$PATH
ENV CUDA_HOME="/usr/local/cuda"

FROM toolchain.packages AS probe
ENV TORCH_CUDA_ARCH_LIST=12.1a MAX_JOBS=16
RUN --network=none \
    --mount=source=gates/lib/compile.sh,target=/imgbuild/compile.sh \
    mkdir /out && bash /imgbuild/compile.sh \
        'nvrtc.h cusparse.h' nvrtc >/out/toolkit

FROM toolchain.packages AS sdist.instanttensor
ENV IMGBUILD_RETARGET=1
ENV TORCH_CUDA_ARCH_LIST=12.1a MAX_JOBS=16
RUN --network=none \
    --mount=type=cache,id=imgbuild-ccache,target=/ccache,sharing=locked \
    --mount=type=secret,id=jobs --mount=type=secret,id=driver \
    --mount=from=probe,source=/out,target=/probe \
    --mount=source=build/lib/compiler/compile.sh,target=/imgbuild/compile.sh \
    --mount=source=build/lib/compiler/outputs.sh,target=/imgbuild/outputs.sh \
    --mount=source=build/lib/layer/seal.sh,target=/imgbuild/seal.sh \
    --mount=source=build/lib/compiler/imgbuild_compiler,target=/imgbuild/imgbuild_compiler \
    --mount=source=build/lib/layer/settle.sh,target=/imgbuild/settle.sh \
    --mount=source=build/lib/layer/listing.sh,target=/imgbuild/listing.sh \
    --mount=source=build/lib/layer/build-paths.sh,target=/imgbuild/build-paths.sh \
    --mount=from=python.installer,target=/in/installer \
    --mount=source=build/lib/wheel/package.py,target=/imgbuild/package.py \
    --mount=source=build/lib/wheel/project.py,target=/imgbuild/project.py \
    --mount=source=build/lib/wheel/checkout.py,target=/imgbuild/checkout.py \
    --mount=source=build/lib/wheel/backend.py,target=/imgbuild/backend.py \
    --mount=source=build/lib/wheel/placeholders.py,target=/imgbuild/placeholders.py \
    --mount=source=build/lib/wheel/wheels.py,target=/imgbuild/wheels.py \
    --mount=source=build/lib/wheel/bytecode.py,target=/imgbuild/bytecode.py \
    --mount=from=sdist.instanttensor.file,target=/in/sdist \
    /opt/venv/bin/python -m tarfile -e /in/sdist/*/* /src && cd /src/* \
    && bash /imgbuild/compile.sh /opt/venv/bin/python /imgbuild/package.py \
    && cd / && bash /imgbuild/outputs.sh sdist.instanttensor && bash /imgbuild/seal.sh

FROM toolchain.packages AS toolchain

FROM toolchain AS vllm.dry-run
ENV VLLM_TARGET_DEVICE="cuda"
ENV CMAKE_BUILD_TYPE="Release"
ENV NVCC_THREADS="1"
ENV VLLM_CUTLASS_SRC_DIR="/deps/cutlass"
ENV DEEPGEMM_SRC_DIR="/deps/deepgemm"
ENV CMAKE_ARGS="${CMAKE_ARGS} -DFETCHCONTENT_SOURCE_DIR_DEEPSELECT=/deps/deepselect -DFETCHCONTENT_SOURCE_DIR_VLLM-FLASH-ATTN=/deps/vllm-flash-attn"
ENV FLASH_KDA_SRC_DIR="/deps/flashkda"
ENV FLASH_MLA_SRC_DIR="/deps/flashmla"
ENV FMHA_SM100_SRC_DIR="/deps/fmha_sm100"
ENV QUTLASS_SRC_DIR="/deps/qutlass"
ENV TML_FA4_SRC_DIR="/deps/tml_fa4"
ENV TRITON_KERNELS_SRC_DIR="/deps/triton_kernels/python/triton_kernels/triton_kernels"
ENV VLLM_VERSION_OVERRIDE="1.0"
ENV IMGBUILD_RETARGET=1
ENV TORCH_CUDA_ARCH_LIST=12.1a MAX_JOBS=16
RUN --network=none \
    --mount=type=cache,id=imgbuild-ccache,target=/ccache,sharing=locked \
    --mount=type=secret,id=jobs --mount=type=secret,id=driver \
    --mount=from=probe,source=/out,target=/probe \
    --mount=source=build/lib/compiler/compile.sh,target=/imgbuild/compile.sh \
    --mount=source=build/lib/compiler/outputs.sh,target=/imgbuild/outputs.sh \
    --mount=source=build/lib/layer/seal.sh,target=/imgbuild/seal.sh \
    --mount=source=build/lib/compiler/imgbuild_compiler,target=/imgbuild/imgbuild_compiler \
    --mount=source=build/lib/layer/settle.sh,target=/imgbuild/settle.sh \
    --mount=source=build/lib/layer/listing.sh,target=/imgbuild/listing.sh \
    --mount=source=build/lib/layer/build-paths.sh,target=/imgbuild/build-paths.sh \
    --mount=from=python.installer,target=/in/installer \
    --mount=source=build/lib/wheel/split.py,target=/imgbuild/split.py \
    --mount=source=build/lib/wheel/project.py,target=/imgbuild/project.py \
    --mount=source=build/lib/wheel/checkout.py,target=/imgbuild/checkout.py \
    --mount=source=build/lib/wheel/backend.py,target=/imgbuild/backend.py \
    --mount=source=build/lib/wheel/placeholders.py,target=/imgbuild/placeholders.py \
    --mount=source=build/lib/wheel/wheels.py,target=/imgbuild/wheels.py \
    --mount=source=build/lib/wheel/bytecode.py,target=/imgbuild/bytecode.py \
    --mount=from=vllm.dep.cutlass,target=/in/deps/cutlass \
    --mount=from=vllm.dep.deepgemm,target=/in/deps/deepgemm \
    --mount=from=vllm.dep.deepselect,target=/in/deps/deepselect \
    --mount=from=vllm.dep.flashkda,target=/in/deps/flashkda \
    --mount=from=vllm.dep.flashmla,target=/in/deps/flashmla \
    --mount=from=vllm.dep.fmha-sm100,target=/in/deps/fmha_sm100 \
    --mount=from=vllm.dep.qutlass,target=/in/deps/qutlass \
    --mount=from=vllm.dep.tml-fa4,target=/in/deps/tml_fa4 \
    --mount=from=vllm.dep.triton-kernels,target=/in/deps/triton_kernels \
    --mount=from=vllm.dep.vllm-flash-attn,target=/in/deps/vllm-flash-attn \
    --mount=source=inputs/vllm.native.json,target=/in/source.json \
    --mount=from=vllm.native-tree,target=/in/src/vllm \
    --mount=source=build/lib/compiler/unpack.sh,target=/imgbuild/unpack.sh \
    --mount=source=build/lib/compiler/dry-run.sh,target=/imgbuild/dry-run.sh --mount=source=inputs/vllm.arch-rule,target=/in/arch-rule \
    bash /imgbuild/dry-run.sh vllm 'bash /imgbuild/compile.sh /opt/venv/bin/python /imgbuild/split.py build' 'vllm/*flashkda*.so' 'vllm/*qutlass*.so' 'vllm/*deep_gemm/*.so'

FROM scratch AS dry-runs
COPY --from=vllm.dry-run /made/passed/ /passed/

FROM toolchain AS vllm.native
ENV VLLM_TARGET_DEVICE="cuda"
ENV CMAKE_BUILD_TYPE="Release"
ENV NVCC_THREADS="1"
ENV VLLM_CUTLASS_SRC_DIR="/deps/cutlass"
ENV DEEPGEMM_SRC_DIR="/deps/deepgemm"
ENV CMAKE_ARGS="${CMAKE_ARGS} -DFETCHCONTENT_SOURCE_DIR_DEEPSELECT=/deps/deepselect -DFETCHCONTENT_SOURCE_DIR_VLLM-FLASH-ATTN=/deps/vllm-flash-attn"
ENV FLASH_KDA_SRC_DIR="/deps/flashkda"
ENV FLASH_MLA_SRC_DIR="/deps/flashmla"
ENV FMHA_SM100_SRC_DIR="/deps/fmha_sm100"
ENV QUTLASS_SRC_DIR="/deps/qutlass"
ENV TML_FA4_SRC_DIR="/deps/tml_fa4"
ENV TRITON_KERNELS_SRC_DIR="/deps/triton_kernels/python/triton_kernels/triton_kernels"
ENV VLLM_VERSION_OVERRIDE="1.0"
ENV IMGBUILD_RETARGET=1
ENV TORCH_CUDA_ARCH_LIST=12.1a MAX_JOBS=16
RUN --network=none \
    --mount=type=cache,id=imgbuild-ccache,target=/ccache,sharing=locked \
    --mount=type=secret,id=jobs --mount=type=secret,id=driver \
    --mount=from=probe,source=/out,target=/probe \
    --mount=source=build/lib/compiler/compile.sh,target=/imgbuild/compile.sh \
    --mount=source=build/lib/compiler/outputs.sh,target=/imgbuild/outputs.sh \
    --mount=source=build/lib/layer/seal.sh,target=/imgbuild/seal.sh \
    --mount=source=build/lib/compiler/imgbuild_compiler,target=/imgbuild/imgbuild_compiler \
    --mount=source=build/lib/layer/settle.sh,target=/imgbuild/settle.sh \
    --mount=source=build/lib/layer/listing.sh,target=/imgbuild/listing.sh \
    --mount=source=build/lib/layer/build-paths.sh,target=/imgbuild/build-paths.sh \
    --mount=from=python.installer,target=/in/installer \
    --mount=source=build/lib/wheel/split.py,target=/imgbuild/split.py \
    --mount=source=build/lib/wheel/project.py,target=/imgbuild/project.py \
    --mount=source=build/lib/wheel/checkout.py,target=/imgbuild/checkout.py \
    --mount=source=build/lib/wheel/backend.py,target=/imgbuild/backend.py \
    --mount=source=build/lib/wheel/placeholders.py,target=/imgbuild/placeholders.py \
    --mount=source=build/lib/wheel/wheels.py,target=/imgbuild/wheels.py \
    --mount=source=build/lib/wheel/bytecode.py,target=/imgbuild/bytecode.py \
    --mount=from=vllm.dep.cutlass,target=/in/deps/cutlass \
    --mount=from=vllm.dep.deepgemm,target=/in/deps/deepgemm \
    --mount=from=vllm.dep.deepselect,target=/in/deps/deepselect \
    --mount=from=vllm.dep.flashkda,target=/in/deps/flashkda \
    --mount=from=vllm.dep.flashmla,target=/in/deps/flashmla \
    --mount=from=vllm.dep.fmha-sm100,target=/in/deps/fmha_sm100 \
    --mount=from=vllm.dep.qutlass,target=/in/deps/qutlass \
    --mount=from=vllm.dep.tml-fa4,target=/in/deps/tml_fa4 \
    --mount=from=vllm.dep.triton-kernels,target=/in/deps/triton_kernels \
    --mount=from=vllm.dep.vllm-flash-attn,target=/in/deps/vllm-flash-attn \
    --mount=source=inputs/vllm.native.json,target=/in/source.json \
    --mount=from=vllm.native-tree,target=/in/src/vllm \
    --mount=source=build/lib/compiler/unpack.sh,target=/imgbuild/unpack.sh \
    --mount=from=dry-runs,source=/passed,target=/in/dry-runs \
    bash /imgbuild/unpack.sh && cd /src/vllm \
    && bash /imgbuild/compile.sh /opt/venv/bin/python /imgbuild/split.py build \
    && cd / && bash /imgbuild/outputs.sh vllm \
    && /opt/venv/bin/python /imgbuild/split.py collect && cd / && bash /imgbuild/seal.sh && mkdir -p /made /notes && mv /out /notes /made

FROM toolchain AS vllm.python
ENV VLLM_TARGET_DEVICE="cuda"
ENV CMAKE_BUILD_TYPE="Release"
ENV NVCC_THREADS="1"
ENV VLLM_CUTLASS_SRC_DIR="/deps/cutlass"
ENV DEEPGEMM_SRC_DIR="/deps/deepgemm"
ENV CMAKE_ARGS="${CMAKE_ARGS} -DFETCHCONTENT_SOURCE_DIR_DEEPSELECT=/deps/deepselect -DFETCHCONTENT_SOURCE_DIR_VLLM-FLASH-ATTN=/deps/vllm-flash-attn"
ENV FLASH_KDA_SRC_DIR="/deps/flashkda"
ENV FLASH_MLA_SRC_DIR="/deps/flashmla"
ENV FMHA_SM100_SRC_DIR="/deps/fmha_sm100"
ENV QUTLASS_SRC_DIR="/deps/qutlass"
ENV TML_FA4_SRC_DIR="/deps/tml_fa4"
ENV TRITON_KERNELS_SRC_DIR="/deps/triton_kernels/python/triton_kernels/triton_kernels"
ENV VLLM_VERSION_OVERRIDE="1.0"
ENV TORCH_CUDA_ARCH_LIST="12.1a"
RUN --network=none \
    --mount=source=build/lib/wheel/split.py,target=/imgbuild/split.py \
    --mount=source=build/lib/compiler/unpack.sh,target=/imgbuild/unpack.sh \
    --mount=source=build/lib/layer/seal.sh,target=/imgbuild/seal.sh \
    --mount=source=build/lib/wheel/project.py,target=/imgbuild/project.py \
    --mount=source=build/lib/wheel/checkout.py,target=/imgbuild/checkout.py \
    --mount=source=build/lib/wheel/backend.py,target=/imgbuild/backend.py \
    --mount=source=build/lib/wheel/placeholders.py,target=/imgbuild/placeholders.py \
    --mount=source=build/lib/wheel/wheels.py,target=/imgbuild/wheels.py \
    --mount=source=build/lib/wheel/bytecode.py,target=/imgbuild/bytecode.py \
    --mount=source=build/lib/layer/settle.sh,target=/imgbuild/settle.sh \
    --mount=source=build/lib/layer/listing.sh,target=/imgbuild/listing.sh \
    --mount=source=build/lib/layer/build-paths.sh,target=/imgbuild/build-paths.sh \
    --mount=type=cache,id=imgbuild-bytecode,target=/bytecode --mount=type=tmpfs,target=/src \
    --mount=source=inputs/vllm.json,target=/in/source.json \
    --mount=from=vllm.python-tree,target=/in/src/vllm \
    --mount=from=vllm.native,source=/made/notes/layout,target=/in/layout \
    bash /imgbuild/unpack.sh && cd /src/vllm \
    && /opt/venv/bin/python /imgbuild/split.py python \
    && cd / && bash /imgbuild/seal.sh && mkdir -p /made /notes && mv /out /notes /made

FROM toolchain AS vllm.patched
RUN --network=none \
    --mount=source=build/lib/wheel/split.py,target=/imgbuild/split.py \
    --mount=source=build/lib/compiler/unpack.sh,target=/imgbuild/unpack.sh \
    --mount=source=build/lib/layer/seal.sh,target=/imgbuild/seal.sh \
    --mount=source=build/lib/wheel/project.py,target=/imgbuild/project.py \
    --mount=source=build/lib/wheel/checkout.py,target=/imgbuild/checkout.py \
    --mount=source=build/lib/wheel/backend.py,target=/imgbuild/backend.py \
    --mount=source=build/lib/wheel/placeholders.py,target=/imgbuild/placeholders.py \
    --mount=source=build/lib/wheel/wheels.py,target=/imgbuild/wheels.py \
    --mount=source=build/lib/wheel/bytecode.py,target=/imgbuild/bytecode.py \
    --mount=source=build/lib/layer/settle.sh,target=/imgbuild/settle.sh \
    --mount=source=build/lib/layer/listing.sh,target=/imgbuild/listing.sh \
    --mount=source=build/lib/layer/build-paths.sh,target=/imgbuild/build-paths.sh \
    --mount=from=vllm.patched-tree,target=/in/src/vllm \
    --mount=from=vllm.native,source=/made/notes/layout,target=/in/layout \
    --mount=from=vllm.native,source=/made/notes/record,target=/in/record \
    --mount=from=vllm.python,source=/made/notes/python,target=/in/python \
    bash /imgbuild/unpack.sh && cd /src/vllm \
    && /opt/venv/bin/python /imgbuild/split.py patched vllm vllm \
    && cd / && bash /imgbuild/seal.sh && mkdir -p /made /notes && mv /out /notes /made

FROM toolchain AS lmcache.native
ENV BUILD_WITH_CUDA="1"
ENV LMCACHE_CUDA_MAJOR="13"
ENV ENABLE_CXX11_ABI="1"
ENV SETUPTOOLS_SCM_PRETEND_VERSION_FOR_LMCACHE="1.0"
ENV IMGBUILD_RETARGET=1
ENV TORCH_CUDA_ARCH_LIST=12.1a MAX_JOBS=16
RUN --network=none \
    --mount=type=cache,id=imgbuild-ccache,target=/ccache,sharing=locked \
    --mount=type=secret,id=jobs --mount=type=secret,id=driver \
    --mount=from=probe,source=/out,target=/probe \
    --mount=source=build/lib/compiler/compile.sh,target=/imgbuild/compile.sh \
    --mount=source=build/lib/compiler/outputs.sh,target=/imgbuild/outputs.sh \
    --mount=source=build/lib/layer/seal.sh,target=/imgbuild/seal.sh \
    --mount=source=build/lib/compiler/imgbuild_compiler,target=/imgbuild/imgbuild_compiler \
    --mount=source=build/lib/layer/settle.sh,target=/imgbuild/settle.sh \
    --mount=source=build/lib/layer/listing.sh,target=/imgbuild/listing.sh \
    --mount=source=build/lib/layer/build-paths.sh,target=/imgbuild/build-paths.sh \
    --mount=from=python.installer,target=/in/installer \
    --mount=source=build/lib/wheel/split.py,target=/imgbuild/split.py \
    --mount=source=build/lib/wheel/project.py,target=/imgbuild/project.py \
    --mount=source=build/lib/wheel/checkout.py,target=/imgbuild/checkout.py \
    --mount=source=build/lib/wheel/backend.py,target=/imgbuild/backend.py \
    --mount=source=build/lib/wheel/placeholders.py,target=/imgbuild/placeholders.py \
    --mount=source=build/lib/wheel/wheels.py,target=/imgbuild/wheels.py \
    --mount=source=build/lib/wheel/bytecode.py,target=/imgbuild/bytecode.py \
    --mount=source=inputs/lmcache.native.json,target=/in/source.json \
    --mount=source=run/lmcache.sh,target=/in/run.sh \
    --mount=source=gates/lib/run.sh,target=/imgbuild/run.sh \
    --mount=source=build/lib/compiler/misplaced.sh,target=/imgbuild/misplaced.sh \
    --mount=from=lmcache.native-tree,target=/in/src/lmcache \
    --mount=source=build/lib/compiler/unpack.sh,target=/imgbuild/unpack.sh \
    --mount=from=dry-runs,source=/passed,target=/in/dry-runs \
    bash /imgbuild/unpack.sh && cd /src/lmcache \
    && bash /imgbuild/compile.sh /opt/venv/bin/python /imgbuild/split.py build \
    && mkdir -p /out && OUT=/out bash /imgbuild/compile.sh bash /imgbuild/misplaced.sh /opt/venv/bin/python /imgbuild/split.py watch bash /imgbuild/run.sh "$(cat /in/run.sh)" \
    && cd / && bash /imgbuild/outputs.sh lmcache \
    && /opt/venv/bin/python /imgbuild/split.py collect && cd / && bash /imgbuild/seal.sh && mkdir -p /made /notes && mv /out /notes /made

FROM toolchain AS lmcache.python
ENV BUILD_WITH_CUDA="1"
ENV LMCACHE_CUDA_MAJOR="13"
ENV ENABLE_CXX11_ABI="1"
ENV SETUPTOOLS_SCM_PRETEND_VERSION_FOR_LMCACHE="1.0"
ENV TORCH_CUDA_ARCH_LIST="12.1a"
RUN --network=none \
    --mount=source=build/lib/wheel/split.py,target=/imgbuild/split.py \
    --mount=source=build/lib/compiler/unpack.sh,target=/imgbuild/unpack.sh \
    --mount=source=build/lib/layer/seal.sh,target=/imgbuild/seal.sh \
    --mount=source=build/lib/wheel/project.py,target=/imgbuild/project.py \
    --mount=source=build/lib/wheel/checkout.py,target=/imgbuild/checkout.py \
    --mount=source=build/lib/wheel/backend.py,target=/imgbuild/backend.py \
    --mount=source=build/lib/wheel/placeholders.py,target=/imgbuild/placeholders.py \
    --mount=source=build/lib/wheel/wheels.py,target=/imgbuild/wheels.py \
    --mount=source=build/lib/wheel/bytecode.py,target=/imgbuild/bytecode.py \
    --mount=source=build/lib/layer/settle.sh,target=/imgbuild/settle.sh \
    --mount=source=build/lib/layer/listing.sh,target=/imgbuild/listing.sh \
    --mount=source=build/lib/layer/build-paths.sh,target=/imgbuild/build-paths.sh \
    --mount=type=cache,id=imgbuild-bytecode,target=/bytecode --mount=type=tmpfs,target=/src \
    --mount=source=inputs/lmcache.json,target=/in/source.json \
    --mount=from=lmcache.python-tree,target=/in/src/lmcache \
    --mount=from=lmcache.native,source=/made/notes/layout,target=/in/layout \
    bash /imgbuild/unpack.sh && cd /src/lmcache \
    && /opt/venv/bin/python /imgbuild/split.py python \
    && cd / && bash /imgbuild/seal.sh && mkdir -p /made /notes && mv /out /notes /made

FROM toolchain AS lmcache.patched
RUN --network=none \
    --mount=source=build/lib/wheel/split.py,target=/imgbuild/split.py \
    --mount=source=build/lib/compiler/unpack.sh,target=/imgbuild/unpack.sh \
    --mount=source=build/lib/layer/seal.sh,target=/imgbuild/seal.sh \
    --mount=source=build/lib/wheel/project.py,target=/imgbuild/project.py \
    --mount=source=build/lib/wheel/checkout.py,target=/imgbuild/checkout.py \
    --mount=source=build/lib/wheel/backend.py,target=/imgbuild/backend.py \
    --mount=source=build/lib/wheel/placeholders.py,target=/imgbuild/placeholders.py \
    --mount=source=build/lib/wheel/wheels.py,target=/imgbuild/wheels.py \
    --mount=source=build/lib/wheel/bytecode.py,target=/imgbuild/bytecode.py \
    --mount=source=build/lib/layer/settle.sh,target=/imgbuild/settle.sh \
    --mount=source=build/lib/layer/listing.sh,target=/imgbuild/listing.sh \
    --mount=source=build/lib/layer/build-paths.sh,target=/imgbuild/build-paths.sh \
    --mount=from=lmcache.patched-tree,target=/in/src/lmcache \
    --mount=from=lmcache.native,source=/made/notes/layout,target=/in/layout \
    --mount=from=lmcache.native,source=/made/notes/record,target=/in/record \
    --mount=from=lmcache.python,source=/made/notes/python,target=/in/python \
    bash /imgbuild/unpack.sh && cd /src/lmcache \
    && /opt/venv/bin/python /imgbuild/split.py patched lmcache lmcache \
    && cd / && bash /imgbuild/seal.sh && mkdir -p /made /notes && mv /out /notes /made

FROM toolchain AS b12x.native
ENV SETUPTOOLS_SCM_PRETEND_VERSION="1.0"
ENV IMGBUILD_RETARGET=1
ENV TORCH_CUDA_ARCH_LIST=12.1a MAX_JOBS=16
RUN --network=none \
    --mount=type=cache,id=imgbuild-ccache,target=/ccache,sharing=locked \
    --mount=type=secret,id=jobs --mount=type=secret,id=driver \
    --mount=from=probe,source=/out,target=/probe \
    --mount=source=build/lib/compiler/compile.sh,target=/imgbuild/compile.sh \
    --mount=source=build/lib/compiler/outputs.sh,target=/imgbuild/outputs.sh \
    --mount=source=build/lib/layer/seal.sh,target=/imgbuild/seal.sh \
    --mount=source=build/lib/compiler/imgbuild_compiler,target=/imgbuild/imgbuild_compiler \
    --mount=source=build/lib/layer/settle.sh,target=/imgbuild/settle.sh \
    --mount=source=build/lib/layer/listing.sh,target=/imgbuild/listing.sh \
    --mount=source=build/lib/layer/build-paths.sh,target=/imgbuild/build-paths.sh \
    --mount=from=python.installer,target=/in/installer \
    --mount=source=build/lib/wheel/split.py,target=/imgbuild/split.py \
    --mount=source=build/lib/wheel/project.py,target=/imgbuild/project.py \
    --mount=source=build/lib/wheel/checkout.py,target=/imgbuild/checkout.py \
    --mount=source=build/lib/wheel/backend.py,target=/imgbuild/backend.py \
    --mount=source=build/lib/wheel/placeholders.py,target=/imgbuild/placeholders.py \
    --mount=source=build/lib/wheel/wheels.py,target=/imgbuild/wheels.py \
    --mount=source=build/lib/wheel/bytecode.py,target=/imgbuild/bytecode.py \
    --mount=source=inputs/b12x.native.json,target=/in/source.json \
    --mount=from=b12x.native-tree,target=/in/src/b12x \
    --mount=source=build/lib/compiler/unpack.sh,target=/imgbuild/unpack.sh \
    --mount=from=dry-runs,source=/passed,target=/in/dry-runs \
    bash /imgbuild/unpack.sh && cd /src/b12x \
    && bash /imgbuild/compile.sh /opt/venv/bin/python /imgbuild/split.py build \
    && cd / && bash /imgbuild/outputs.sh b12x \
    && /opt/venv/bin/python /imgbuild/split.py collect && cd / && bash /imgbuild/seal.sh && mkdir -p /made /notes && mv /out /notes /made

FROM toolchain AS b12x.python
ENV SETUPTOOLS_SCM_PRETEND_VERSION="1.0"
ENV TORCH_CUDA_ARCH_LIST="12.1a"
RUN --network=none \
    --mount=source=build/lib/wheel/split.py,target=/imgbuild/split.py \
    --mount=source=build/lib/compiler/unpack.sh,target=/imgbuild/unpack.sh \
    --mount=source=build/lib/layer/seal.sh,target=/imgbuild/seal.sh \
    --mount=source=build/lib/wheel/project.py,target=/imgbuild/project.py \
    --mount=source=build/lib/wheel/checkout.py,target=/imgbuild/checkout.py \
    --mount=source=build/lib/wheel/backend.py,target=/imgbuild/backend.py \
    --mount=source=build/lib/wheel/placeholders.py,target=/imgbuild/placeholders.py \
    --mount=source=build/lib/wheel/wheels.py,target=/imgbuild/wheels.py \
    --mount=source=build/lib/wheel/bytecode.py,target=/imgbuild/bytecode.py \
    --mount=source=build/lib/layer/settle.sh,target=/imgbuild/settle.sh \
    --mount=source=build/lib/layer/listing.sh,target=/imgbuild/listing.sh \
    --mount=source=build/lib/layer/build-paths.sh,target=/imgbuild/build-paths.sh \
    --mount=type=cache,id=imgbuild-bytecode,target=/bytecode --mount=type=tmpfs,target=/src \
    --mount=source=inputs/b12x.json,target=/in/source.json \
    --mount=from=b12x.python-tree,target=/in/src/b12x \
    --mount=from=b12x.native,source=/made/notes/layout,target=/in/layout \
    bash /imgbuild/unpack.sh && cd /src/b12x \
    && /opt/venv/bin/python /imgbuild/split.py python \
    && cd / && bash /imgbuild/seal.sh && mkdir -p /made /notes && mv /out /notes /made

FROM toolchain AS b12x.patched
RUN --network=none \
    --mount=source=build/lib/wheel/split.py,target=/imgbuild/split.py \
    --mount=source=build/lib/compiler/unpack.sh,target=/imgbuild/unpack.sh \
    --mount=source=build/lib/layer/seal.sh,target=/imgbuild/seal.sh \
    --mount=source=build/lib/wheel/project.py,target=/imgbuild/project.py \
    --mount=source=build/lib/wheel/checkout.py,target=/imgbuild/checkout.py \
    --mount=source=build/lib/wheel/backend.py,target=/imgbuild/backend.py \
    --mount=source=build/lib/wheel/placeholders.py,target=/imgbuild/placeholders.py \
    --mount=source=build/lib/wheel/wheels.py,target=/imgbuild/wheels.py \
    --mount=source=build/lib/wheel/bytecode.py,target=/imgbuild/bytecode.py \
    --mount=source=build/lib/layer/settle.sh,target=/imgbuild/settle.sh \
    --mount=source=build/lib/layer/listing.sh,target=/imgbuild/listing.sh \
    --mount=source=build/lib/layer/build-paths.sh,target=/imgbuild/build-paths.sh \
    --mount=from=b12x.patched-tree,target=/in/src/b12x \
    --mount=from=b12x.native,source=/made/notes/layout,target=/in/layout \
    --mount=from=b12x.native,source=/made/notes/record,target=/in/record \
    --mount=from=b12x.python,source=/made/notes/python,target=/in/python \
    bash /imgbuild/unpack.sh && cd /src/b12x \
    && /opt/venv/bin/python /imgbuild/split.py patched b12x b12x \
    && cd / && bash /imgbuild/seal.sh && mkdir -p /made /notes && mv /out /notes /made

FROM root AS vllm.outputs
RUN --network=none \
    --mount=source=build/lib/compiler/outputs.sh,target=/imgbuild/outputs.sh \
    --mount=from=vllm.native,source=/made/notes/outputs,target=/in/outputs \
    bash /imgbuild/outputs.sh --check /in/outputs vllm 'vllm/*flashkda*.so' 'vllm/*qutlass*.so' 'vllm/*deep_gemm/*.so' \
    && mkdir -p /made/passed

FROM root AS lmcache.outputs
RUN --network=none \
    --mount=source=build/lib/compiler/outputs.sh,target=/imgbuild/outputs.sh \
    --mount=from=lmcache.native,source=/made/notes/outputs,target=/in/outputs \
    bash /imgbuild/outputs.sh --check /in/outputs lmcache 'lmcache/cuda_ops.*so' /opt/lmcache/lib/liblmcache_cumem_shareable.so \
    && mkdir -p /made/passed

FROM root AS deletions.list
RUN --network=none \
    --mount=source=build/lib/layer/deletions.sh,target=/imgbuild/deletions.sh \
    --mount=source=build/lib/layer/seal.sh,target=/imgbuild/seal.sh \
    --mount=source=build/lib/layer/settle.sh,target=/imgbuild/settle.sh \
    --mount=source=build/lib/layer/listing.sh,target=/imgbuild/listing.sh \
    --mount=source=build/lib/layer/build-paths.sh,target=/imgbuild/build-paths.sh \
    --mount=from=apt.run,source=/apt-layer/deleted,target=/in/deleted \
    cp /in/deleted /deleted \
    && bash /imgbuild/deletions.sh </deleted && cd / && bash /imgbuild/seal.sh && mkdir -p /made /notes && mv /out /notes /made

FROM root AS base.listing
RUN --network=none \
    --mount=source=build/lib/layer/listing.sh,target=/imgbuild/listing.sh \
    bash /imgbuild/listing.sh / --no-hashes >/imgbuild/base && mkdir -p /made && mv /imgbuild/base /made

FROM apt.run AS composition
RUN --network=none \
    --mount=source=build/lib/layer/composition.sh,target=/imgbuild/composition.sh \
    --mount=source=build/lib/layer/composition.awk,target=/imgbuild/composition.awk \
    --mount=source=build/lib/layer/seal.sh,target=/imgbuild/seal.sh \
    --mount=source=build/lib/layer/settle.sh,target=/imgbuild/settle.sh \
    --mount=source=build/lib/layer/listing.sh,target=/imgbuild/listing.sh \
    --mount=source=build/lib/layer/build-paths.sh,target=/imgbuild/build-paths.sh \
    --mount=source=inputs/composition,target=/in/rules --mount=from=base.listing,source=/made/base,target=/in/base \
    --mount=from=deletions.list,source=/made/listings,target=/in/layers/1/listings \
    --mount=from=apt.run,source=/made/listings,target=/in/layers/2/listings \
    --mount=from=python.run,source=/made/listings,target=/in/layers/3/listings \
    --mount=from=sdist.instanttensor,source=/made/listings,target=/in/layers/4/listings \
    --mount=from=b12x.native,source=/made/listings,target=/in/layers/5/listings \
    --mount=from=lmcache.native,source=/made/listings,target=/in/layers/6/listings \
    --mount=from=vllm.native,source=/made/listings,target=/in/layers/7/listings \
    --mount=from=b12x.python,source=/made/listings,target=/in/layers/8/listings \
    --mount=from=lmcache.python,source=/made/listings,target=/in/layers/9/listings \
    --mount=from=vllm.python,source=/made/listings,target=/in/layers/10/listings \
    --mount=from=b12x.patched,source=/made/listings,target=/in/layers/11/listings \
    --mount=from=lmcache.patched,source=/made/listings,target=/in/layers/12/listings \
    --mount=from=vllm.patched,source=/made/listings,target=/in/layers/13/listings \
    bash /imgbuild/composition.sh /in /out && cd / && bash /imgbuild/seal.sh && mkdir -p /made /notes && mv /out /notes /made

FROM apt.run AS ldconfig
RUN --network=none \
    --mount=source=build/lib/layer/ldconfig.sh,target=/imgbuild/ldconfig.sh \
    --mount=source=build/lib/layer/seal.sh,target=/imgbuild/seal.sh \
    --mount=source=build/lib/layer/settle.sh,target=/imgbuild/settle.sh \
    --mount=source=build/lib/layer/listing.sh,target=/imgbuild/listing.sh \
    --mount=source=build/lib/layer/build-paths.sh,target=/imgbuild/build-paths.sh \
    --mount=from=sdist.instanttensor,source=/out,target=/in/layers/001 \
    --mount=from=b12x.native,source=/made/out,target=/in/layers/002 \
    --mount=from=lmcache.native,source=/made/out,target=/in/layers/003 \
    --mount=from=vllm.native,source=/made/out,target=/in/layers/004 \
    --mount=from=composition,source=/made/out,target=/in/checked \
    bash /imgbuild/ldconfig.sh && cd / && bash /imgbuild/seal.sh && mkdir -p /made /notes && mv /out /notes /made

FROM root AS lock
RUN --network=none \
    --mount=source=build/lib/layer/seal.sh,target=/imgbuild/seal.sh \
    --mount=source=build/lib/layer/settle.sh,target=/imgbuild/settle.sh \
    --mount=source=build/lib/layer/listing.sh,target=/imgbuild/listing.sh \
    --mount=source=build/lib/layer/build-paths.sh,target=/imgbuild/build-paths.sh \
    --mount=from=vllm.outputs,source=/made/passed,target=/in/outputs/vllm \
    --mount=from=lmcache.outputs,source=/made/passed,target=/in/outputs/lmcache \
    --mount=source=lock.json,target=/in/lock.json \
    install -D -m 644 /in/lock.json /out/etc/imgbuild/lock.json \
    && cd / && bash /imgbuild/seal.sh && mkdir -p /made /notes && mv /out /notes /made

# The image's top layers alone, so that `imgbuild sync` can send them without saving the rest.
FROM scratch AS changing-layers
COPY --link --from=b12x.python /made/out/ /
COPY --link --from=lmcache.python /made/out/ /
COPY --link --from=vllm.python /made/out/ /
COPY --link --from=b12x.patched /made/out/ /
COPY --link --from=lmcache.patched /made/out/ /
COPY --link --from=vllm.patched /made/out/ /
COPY --link --from=lock /made/out/ /

# ---- The image: layers from the most stable to the most changing ----

# Right on every engine, but what `rm` deletes is recorded with the time and in the store's own way.
# The mount is under /dev, where it leaves no trace in the layer.
FROM base AS deletions.run
RUN --network=none --mount=from=deletions.list,source=/made/notes,target=/dev/notes \
    if [ -w /etc ]; then cp --archive /dev/notes/out/. /; fi && xargs -0 rm -rf -- </dev/notes/paths

# `imgbuild build` uses these instead, since copied whiteouts are the same bytes everywhere. The
# classic store would show them as files, so there it loads the layer and names the result.
FROM base AS deletions.copy
COPY --link --from=deletions.list /made/out/ /
FROM scratch AS deletions.layer
COPY --link --from=deletions.list /made/out/ /

FROM ${TRIMMED_BASE:-deletions.run} AS imgbuild.image
COPY --link --from=composition /made/out/ /
COPY --link --from=apt.run /apt-layer/files/ /
COPY --link --from=python.run /out/ /
COPY --link --from=sdist.instanttensor /out/ /
COPY --link --from=b12x.native /made/out/ /
COPY --link --from=lmcache.native /made/out/ /
COPY --link --from=vllm.native /made/out/ /
COPY --link --from=ldconfig /made/out/ /
COPY --link --from=b12x.python /made/out/ /
COPY --link --from=lmcache.python /made/out/ /
COPY --link --from=vllm.python /made/out/ /
COPY --link --from=b12x.patched /made/out/ /
COPY --link --from=lmcache.patched /made/out/ /
COPY --link --from=vllm.patched /made/out/ /
COPY --link --from=lock /made/out/ /
ENV VIRTUAL_ENV=/opt/venv PATH=/opt/venv/bin:$PATH
# The CuTe DSL spells the architecture its own way, and follows the release's.
ENV CUTE_DSL_ARCH=sm_121a
ENV TORCH_CUDA_ARCH_LIST="12.1a"
ENV MAX_JOBS="2"
ENV CUDA_HOME="/usr/local/cuda"
ENV TORCHINDUCTOR_CACHE_DIR="/root/.cache/torchinductor"
ENV CUDA_CACHE_MAXSIZE="4294967296"
ENTRYPOINT []
CMD ["bash"]
LABEL org.opencontainers.image.title="glm53-jovian"
LABEL org.opencontainers.image.version="r27"
LABEL org.opencontainers.image.base.name="nvidia/cuda:13.2.0-devel-ubuntu24.04"
LABEL org.opencontainers.image.base.digest="sha256:a5b6256e470196fc1d5f8f62139d57d3662867746dfe1cb352d7652024047020"
LABEL org.opencontainers.image.revision="63a82f8d323e8538cbe6f88ae1812a1c01577a0f"
LABEL org.opencontainers.image.source="https://github.com/voipmonitor/vllm"
LABEL imgbuild.release="r27"
LABEL imgbuild.lock="e8eb08f1b7cd78b3aa37f56f2d3f67662075626f24bef18dfa0bb72f10bf51bd"
LABEL imgbuild.jit.caches="~/.cache/b12x:~/.cache/flashinfer:~/.cache/torchinductor:~/.cache/vllm:~/.humming:~/.triton:~/.tilelang:~/.nv"

LABEL imgbuild.settings="{\"build b12x not_native\":\"#609af2a1\",\"build b12x template\":\"#36419dd8\",\"build b12x version_env\":\"#a4a5fe52\",\"build b12x with\":\"#ba599261\",\"build b12x yields\":\"#ba599261\",\"build lmcache env BUILD_WITH_CUDA\":\"#6b86b273\",\"build lmcache env ENABLE_CXX11_ABI\":\"#6b86b273\",\"build lmcache env LMCACHE_CUDA_MAJOR\":\"#3fdba35f\",\"build lmcache not_native\":\"#45189466\",\"build lmcache outputs\":\"#266ae90f\",\"build lmcache run\":\"#82b33805\",\"build lmcache template\":\"#36419dd8\",\"build lmcache version_env\":\"#5f1d4a5a\",\"build lmcache with\":\"#ba599261\",\"build lmcache yields\":\"#ba599261\",\"build vllm env CMAKE_BUILD_TYPE\":\"#e020e3c6\",\"build vllm env NVCC_THREADS\":\"#6b86b273\",\"build vllm env VLLM_TARGET_DEVICE\":\"#e636c973\",\"build vllm expect_extensions\":\"#b5bea41b\",\"build vllm not_native\":\"#1487f59c\",\"build vllm outputs\":\"#10c6cad0\",\"build vllm packages\":\"#961f918f\",\"build vllm template\":\"#36419dd8\",\"build vllm version_env\":\"#26f37e0e\",\"build vllm with\":\"#ec8207a3\",\"build vllm yields\":\"#ba599261\",\"cmd\":\"#2d4e4fd3\",\"entrypoint\":\"#4f53cda1\",\"env CUDA_CACHE_MAXSIZE\":\"#6c1ca400\",\"env CUDA_HOME\":\"#abeea6b3\",\"env MAX_JOBS\":\"#d4735e3a\",\"env TORCHINDUCTOR_CACHE_DIR\":\"#a4306817\",\"env TORCH_CUDA_ARCH_LIST\":\"#7da1e441\",\"jit caches\":\"#c9188d1e\",\"jit inputs\":\"#5928484f\",\"jobs max\":\"#b17ef6d1\",\"toolchain env CUDA_HOME\":\"#abeea6b3\",\"toolchain headers\":\"#ad2fbbbe\",\"toolchain libraries\":\"#35c3f4b0\",\"toolchain retarget\":\"#b5bea41b\"}"
LABEL imgbuild.jit.key=KEY
LABEL imgbuild.key=KEY
LABEL imgbuild.version=VERSION
