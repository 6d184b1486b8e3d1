name: localhost/engine
base: localhost/engine:latest

files:
  /opt/tuning/: files/stages.patch

overlay:
  packages:
    engine:
      patches:
        - ../mods/longer-timeout
        - ../mods/small-tiles
        - ../mods/allocator
        - {file: ../mods/chat-template, env: {TEMPLATE_DIR: /srv}}
        - ../mods/tuned-kernels

gates:
  imports: {args: {modules: [engine.limits, engine.kernels, engine.memory.unified]}}
