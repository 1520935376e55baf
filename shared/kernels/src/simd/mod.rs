//! The loops. Each is written once, and compiled for every instruction set that `fearless_simd` knows.

pub mod floats;
pub mod integers;
pub mod moves;
pub mod totals;
pub mod unpack;

use std::fmt;

use fearless_simd::Level;

/// An instruction set that this processor has.
#[derive(Clone, Copy, Debug)]
pub struct InstructionSet(pub(crate) Level);

impl InstructionSet {
    pub fn best() -> InstructionSet {
        InstructionSet(Level::new())
    }

    /// All that the kernels can use here, best first.
    pub fn available() -> Vec<InstructionSet> {
        let best = Level::new();
        #[cfg(target_arch = "x86_64")]
        let levels = [
            best.as_avx512().map(Level::Avx512),
            best.as_avx2().map(Level::Avx2),
            best.as_sse4_2().map(Level::Sse4_2),
            best.as_sse2().map(Level::Sse2),
        ];
        #[cfg(not(target_arch = "x86_64"))]
        let levels = [Some(best)];
        levels.into_iter().flatten().map(InstructionSet).collect()
    }
}

impl fmt::Display for InstructionSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0 {
            #[cfg(target_arch = "x86_64")]
            Level::Avx512(_) => "AVX-512",
            #[cfg(target_arch = "x86_64")]
            Level::Avx2(_) => "AVX2",
            #[cfg(target_arch = "x86_64")]
            Level::Sse4_2(_) => "SSE4.2",
            #[cfg(target_arch = "x86_64")]
            Level::Sse2(_) => "SSE2",
            #[cfg(target_arch = "aarch64")]
            Level::Neon(_) => "NEON",
            _ => "scalar",
        })
    }
}

/// Evaluates `$body`, compiled for the instruction set `$set`. Whatever it calls must be inlined to benefit.
macro_rules! vectorized {
    ($set:expr, $body:expr) => {
        fearless_simd::dispatch!($set.0, _ => $body)
    };
}
pub(crate) use vectorized;

/// Starts to bring `place` into the cache.
#[inline(always)]
#[allow(unsafe_code)]
pub fn prefetch<T>(place: &T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE, and a prefetch reads and writes nothing.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(std::ptr::from_ref(place).cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = place;
}

/// One step of a hash.
#[inline(always)]
pub fn mix(hash: u64, word: u64) -> u64 {
    let product = u128::from(hash ^ word) * 0x9E37_79B9_7F4A_7C15;
    product as u64 ^ (product >> 64) as u64
}

// The three shapes of loop. Slices as parameters tell the compiler that input and output do not overlap.

#[inline(always)]
fn map<A: Copy, T>(a: &[A], out: &mut [T], f: impl Fn(A) -> T) {
    for (out, &a) in out.iter_mut().zip(a) {
        *out = f(a);
    }
}

#[inline(always)]
pub fn map2<A: Copy, B: Copy, T>(a: &[A], b: &[B], out: &mut [T], f: impl Fn(A, B) -> T) {
    for ((out, &a), &b) in out.iter_mut().zip(a).zip(b) {
        *out = f(a, b);
    }
}

#[inline(always)]
fn map3<A: Copy, B: Copy, T>(a: &[A], b: &[B], c: &[B], out: &mut [T], f: impl Fn(A, B, B) -> T) {
    for (((out, &a), &b), &c) in out.iter_mut().zip(a).zip(b).zip(c) {
        *out = f(a, b, c);
    }
}
