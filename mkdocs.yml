site_name: tilesat
site_description: Solve, enumerate and verify tilings of accelerator kernels
markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
nav:
  - Guides:
      - keys.md
  - Operators:
      - operators/matmul.md
      - operators/blocks.md
      - operators/elementwise.md
      - operators/reduce.md
      - operators/flash-attention.md
      - operators/catlass-gemm.md
      - operators/cutlass-gemm.md
      - operators/conv3d-backprop-input.md
      - operators/conv3d-backprop-filter.md
      - operators/conv3d-transpose.md
  - Figures:
      - figures/keys.md
