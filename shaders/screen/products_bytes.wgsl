// How scan.wgsl multiplies four codes of each of four rows by four levels: with packed byte products.

alias Sums = vec4i;

fn add_products(sums: Sums, codes: vec4u, levels: u32) -> Sums {
    return sums + vec4(
        dot4I8Packed(codes.x, levels),
        dot4I8Packed(codes.y, levels),
        dot4I8Packed(codes.z, levels),
        dot4I8Packed(codes.w, levels),
    );
}

fn as_integers(sums: Sums) -> vec4i {
    return sums;
}
