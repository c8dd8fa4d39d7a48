//! What a format implements.

use crate::simd::{GROUP, Registers, Simd};

/// The facts about a format.
pub struct Spec {
    pub name: &'static str,
    /// A power of two, at most 256.
    pub block_weights: usize,
    pub block_bytes: usize,
    /// Its number in ggml's list of types, if GGUF files hold it.
    pub ggml_type: Option<u32>,
    /// Its `dtype`, if safetensors files hold it.
    pub dtype: Option<&'static str>,
    /// Overwrites the floats in a block of random bytes, so that its weights are finite and of the order of `size`.
    pub tame: fn(block: &mut [u8], size: f32),
    /// The file of its WGSL decoder.
    pub shader: &'static str,
    /// The weights that this decodes at once.
    pub span: usize,
}

pub(crate) trait Encoding: Sized + 'static {
    const SPEC: Spec;

    /// Decodes one block. This is the definition that the other decoders are tested against.
    fn reference(block: &[u8], weights: &mut [f32]);

    /// Decodes one block with vector instructions.
    #[inline(always)]
    fn decode_block<S: Simd>(_: S, block: &[u8], weights: &mut [f32]) {
        Self::reference(block, weights);
    }

    /// Decodes whole blocks.
    #[inline(always)]
    fn decode<S: Simd>(s: S, bytes: &[u8], weights: &mut [f32]) {
        let blocks = bytes.chunks_exact(Self::SPEC.block_bytes);
        for (block, weights) in blocks.zip(weights.chunks_exact_mut(Self::SPEC.block_weights)) {
            Self::decode_block(s, block, weights);
        }
    }

    fn tuned<T: Tuned>(kernels: T) -> T::Output {
        kernels.generic()
    }

    /// A table that its shader looks codes up in.
    const CODEBOOK: &[[u8; 4]] = &[];

    /// With this, shaders take its scales out of their sums, and can multiply its codes as bytes.
    const CODE_SPAN: Option<CodeSpan> = None;
}

/// How a shader's span holds a format as the `Codes` of `shaders/lib/codes.wgsl`.
#[derive(Clone, Copy)]
pub struct CodeSpan {
    /// The code of a weight of zero, or 0 if the format has mins.
    pub zero: u8,
    /// Whether the two runs are the even columns and the odd ones.
    pub runs_alternate: bool,
    /// Where a block starts or ends with an f16 scale, without which it is whole words of 16 bytes.
    pub scale_at: Option<usize>,
}

impl CodeSpan {
    pub const WITH_MINS: CodeSpan = CodeSpan::around(0);

    pub const fn around(zero: u8) -> Self {
        CodeSpan { zero, runs_alternate: false, scale_at: None }
    }
}

/// Something to do that depends on which tuned kernels a format has.
pub(crate) trait Tuned {
    type Output;
    fn generic(self) -> Self::Output;
    fn elements<F: Elements>(self) -> Self::Output;
    fn panels<F: Panels>(self) -> Self::Output;
}

/// A format whose weights convert to floats one by one.
pub(crate) trait Elements: Encoding {
    /// The power of two that [`Elements::load`] leaves out.
    const UNIT: f32 = 1.0;
    const IS_F16: bool = false;

    /// Converts the bytes of 32 weights.
    fn load<S: Simd>(s: S, bytes: &[u8]) -> [S::Floats; 4];

    /// The same in the order that is cheapest. A dot product can reorder its states instead, once.
    #[inline(always)]
    fn load_unordered<S: Simd>(s: S, bytes: &[u8]) -> [S::Floats; 4] {
        Self::load(s, bytes)
    }

    /// One register's worth of those.
    #[inline(always)]
    fn load_register<S: Simd, W: Registers<S>>(s: S, bytes: &[u8], index: usize) -> W::Floats {
        W::of_vectors(s, Self::load_unordered(s, bytes), index)
    }

    /// The weight that [`Elements::load_unordered`] puts at a position.
    fn column<S: Simd>(position: usize) -> usize {
        position
    }
}

/// A format that decodes as weights that come 32 at a time as signed bytes, with one scale and one offset. A *unit* of it is a block, or
/// as many blocks as make a group.
pub(crate) trait Groups: Encoding {
    const UNIT_WEIGHTS: usize = if Self::SPEC.block_weights > GROUP { Self::SPEC.block_weights } else { GROUP };
    const UNIT_BYTES: usize = Self::UNIT_WEIGHTS / Self::SPEC.block_weights * Self::SPEC.block_bytes;

    fn group<S: Simd>(s: S, unit: &[u8], index: usize) -> Group<S>;
}

/// A weight is `scale * code + offset`. Those two are the same in every lane.
pub(crate) struct Group<S: Simd> {
    pub codes: S::Bytes,
    pub scale: S::Floats,
    pub offset: S::Floats,
}

impl<S: Simd> Group<S> {
    #[inline(always)]
    pub(super) fn scaled(s: S, codes: S::Bytes, scale: S::Floats) -> Self {
        Group { codes, scale, offset: no_offsets(s)[0] }
    }
}

/// [`Encoding::decode`] for a format with [`Groups`].
#[inline(always)]
pub(super) fn decode_groups<F: Groups, S: Simd>(s: S, bytes: &[u8], weights: &mut [f32]) {
    let (mut units, mut outputs) = (bytes.chunks_exact(F::UNIT_BYTES), weights.chunks_exact_mut(F::UNIT_WEIGHTS));
    for (unit, weights) in (&mut units).zip(&mut outputs) {
        for (index, weights) in weights.chunks_exact_mut(GROUP).enumerate() {
            let Group { codes, scale, offset } = F::group(s, unit, index);
            store_group(s, codes, [scale; 2], [offset; 2], weights);
        }
    }
    if F::SPEC.block_weights < GROUP {
        each_block::<F>(units.remainder(), outputs.into_remainder());
    }
}

#[inline(always)]
pub(super) fn each_block<F: Encoding>(bytes: &[u8], weights: &mut [f32]) {
    for (block, weights) in bytes.chunks_exact(F::SPEC.block_bytes).zip(weights.chunks_exact_mut(F::SPEC.block_weights))
    {
        F::reference(block, weights);
    }
}

/// [`Encoding::decode`] for a format with [`Elements`].
#[inline(always)]
pub(super) fn decode_elements<F: Elements, S: Simd>(s: S, bytes: &[u8], weights: &mut [f32]) {
    let (groups, tail) = weights.as_chunks_mut::<GROUP>();
    let (head, rest) = bytes.split_at(groups.len() * GROUP * F::SPEC.block_bytes);
    for (bytes, group) in head.chunks_exact(GROUP * F::SPEC.block_bytes).zip(groups) {
        for (vector, out) in F::load(s, bytes).into_iter().zip(group.as_chunks_mut().0) {
            *out = s.lanes(if F::UNIT == 1.0 { vector } else { s.mul(vector, s.splat(F::UNIT)) });
        }
    }
    each_block::<F>(rest, tail);
}

/// Writes the 32 weights of a group: `scale * code + offset`, with signed codes, and a scale and an offset for each
/// half.
#[inline(always)]
pub(super) fn store_group<S: Simd>(
    s: S,
    codes: S::Bytes,
    scales: [S::Floats; 2],
    offsets: [S::Floats; 2],
    weights: &mut [f32],
) {
    let codes = s.widen(codes);
    for (i, vector) in weights[..GROUP].as_chunks_mut().0.iter_mut().enumerate() {
        // In every format the product is exact, so fusing changes nothing.
        *vector = s.lanes(s.mul_add(codes[i], scales[i / 2], offsets[i / 2]));
    }
}

/// The offsets of a format that has none. Adding minus zero keeps even a zero's sign.
#[inline(always)]
pub(super) fn no_offsets<S: Simd>(s: S) -> [S::Floats; 2] {
    [s.splat(-0.0); 2]
}

/// The nibbles of 16 bytes in ggml's order: all the low ones, then all the high.
#[inline(always)]
pub(super) fn nibbles(bytes: &[u8; 16]) -> [u8; GROUP] {
    let mut codes = [0; GROUP];
    for (i, byte) in bytes.iter().enumerate() {
        (codes[i], codes[16 + i]) = (byte & 15, byte >> 4);
    }
    codes
}

/// Writes `scale * code + offset` for each code, a signed byte.
#[inline(always)]
pub(super) fn affine<const N: usize>(weights: &mut [f32], codes: [u8; N], scale: f32, offset: f32) {
    for (weight, code) in weights[..N].iter_mut().zip(codes) {
        *weight = scale * f32::from(code as i8) + offset;
    }
}

/// The `N` bytes at `offset` in a block.
#[inline(always)]
pub(super) fn field<const N: usize>(block: &[u8], offset: usize) -> &[u8; N] {
    block[offset..].first_chunk().expect("a field lies within its block")
}

/// The f16 at `offset` in a block.
#[inline(always)]
pub(super) fn f16_at(block: &[u8], offset: usize) -> f32 {
    crate::simd::portable::f16_to_f32(*field(block, offset))
}

pub(super) fn set_f16(block: &mut [u8], offset: usize, value: f32) {
    block[offset..offset + 2].copy_from_slice(&half::f16::from_f32(value).to_le_bytes());
}

/// Runs of four columns in a group.
pub(crate) const QUADS: usize = GROUP / 4;

/// How unpacked codes stand for weights: as `scale * (code - zero) - min`.
#[derive(Clone, Copy)]
pub(crate) struct Coding {
    /// An unsigned code is within 16 of it, or within 32 if the group is split. That keeps its sums of pairs in 16 bits.
    pub zero: u8,
    pub is_signed: bool,
    /// Whether each half of a group is a *run* with its own scale and min. Otherwise the group is one run.
    pub is_split: bool,
    /// The column, within its group, of each unpacked code.
    pub columns: [u8; GROUP],
}

impl Coding {
    pub(super) const fn around(zero: u8) -> Self {
        Coding { zero, is_signed: false, is_split: false, columns: [0; GROUP] }.with_fields(1)
    }

    /// For codes that lie in order, this many in a byte, and are unpacked as one field of each byte of a word at a time.
    pub(super) const fn with_fields(mut self, fields: usize) -> Self {
        let mut position = 0;
        while position < GROUP {
            let (quad, byte) = (position / 4, position % 4);
            self.columns[position] = ((quad / fields * 4 + byte) * fields + quad % fields) as u8;
            position += 1;
        }
        self
    }
}

/// A format of small integer codes, which are multiplied as bytes with the rows along the lanes: a register holds four codes
/// of each of 8 or 16 rows. A *unit* of it is a block, or as many as make a group.
pub(crate) trait Panels: Encoding {
    const CODING: Coding;
    /// Whether the table can have scales beside it. A unit is then one group.
    const SCALES_APART: bool = false;
    /// With this, it can be repacked.
    const REPACKED: Option<RepackedBlock> = None;
    const UNIT_GROUPS: usize = Self::SPEC.block_weights.div_ceil(GROUP);
    const UNIT_BYTES: usize = Self::UNIT_GROUPS * GROUP / Self::SPEC.block_weights * Self::SPEC.block_bytes;

    /// Unpacks one unit of each row.
    fn unpack<S: Simd, W: Registers<S>>(s: S, blocks: &impl Fields<S, W>, sink: &mut impl Sink<S, W>);
}

/// How a format's blocks lie in a repacked table. A block is cut into words of four bytes, and what is left at either end is
/// an f16.
#[derive(Clone, Copy)]
pub(crate) struct RepackedBlock {
    /// The bytes before the first whole word.
    pub lead: usize,
    /// These move bits within a block, to where they are cheaper to unpack, and back.
    pub from_file: fn(&mut [u8]),
    pub to_file: fn(&mut [u8]),
}

impl RepackedBlock {
    /// For a block whose bits stay where they are.
    pub(super) const fn with_lead(lead: usize) -> Self {
        RepackedBlock { lead, from_file: |_| {}, to_file: |_| {} }
    }
}

/// One unit of each of a register's rows. Each row's field comes in its own lane.
pub(crate) trait Fields<S: Simd, W: Registers<S>> {
    /// Whether the blocks have been through [`RepackedBlock::from_file`].
    fn is_repacked(&self) -> bool;
    fn word(&self, s: S, offset: usize) -> W::Bytes;
    fn words(&self, s: S, offset: usize) -> [W::Bytes; 4];
    /// An f16 that is no part of a word.
    fn f16(&self, s: S, offset: usize) -> W::Floats;
    /// The factor and the offset from beside the table.
    fn beside(&self, s: S) -> [W::Floats; 2];
}

/// Receives the groups of a unit, in registers.
pub(crate) trait Sink<S: Simd, W: Registers<S>> {
    /// Each of `codes` is a quad. There is a scale, and any min, for each of the group's runs.
    fn group<const RUNS: usize>(
        &mut self,
        index: usize,
        codes: [W::Bytes; QUADS],
        scales: [W::Floats; RUNS],
        mins: Option<[W::Floats; RUNS]>,
    );
}
