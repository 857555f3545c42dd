// RUN: mla-opt %s --split-input-file --verify-diagnostics

// expected-error @+2 {{the format is}}
// expected-error @+1 {{failed to parse}}
!t = !mla.cache<int3>

// -----

// expected-error @+1 {{page_size is 0; it must be from 1 to}}
!t = !mla.cache<bf16, page_size = 0>

// -----

// expected-error @+1 {{latent is 100; it must be a multiple of 64}}
!t = !mla.cache<bf16, latent = 100>

// -----

// expected-error @+1 {{with a cache in fp8_block it must be 512}}
!t = !mla.cache<fp8_block, latent = 256>

// -----

// expected-error @+1 {{rotary is 24}}
!t = !mla.cache<bf16, rotary = 24>

// -----

// expected-error @+2 {{the indexing is}}
// expected-error @+1 {{failed to parse}}
!t = !mla.batch<hashed>

// -----

// expected-error @+1 {{max_queries is 0}}
!t = !mla.batch<packed, queries = 0>

// -----

// expected-error @+1 {{so queries must be 1}}
!t = !mla.batch<sparse, queries = 2>

// -----

// expected-error @+1 {{the schedule has no field}}
#a = #mla.schedule<warps = 4>

// -----

// expected-error @+1 {{the schedule's waves is 3; it must be a power of two}}
#a = #mla.schedule<waves = 3>

// -----

// expected-error @+1 {{the schedule's slots is 1; it must be from 2}}
#a = #mla.schedule<slots = 1>

// -----

// expected-error @+1 {{expected '='}}
#a = #mla.schedule<slots>
