    build:
      # Takes each library that your changes leave alone from vLLM's published wheel.
      # Without this line all of vLLM is compiled, which takes one to two hours.
      reuse: true
