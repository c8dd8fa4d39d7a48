//! Structs that a shader reads as uniforms.

/// Defines one. Its twin in WGSL has the same name and fields, which `harness/shaders.rs` checks.
macro_rules! parameters {
    ($(#[$doc:meta])* struct $name:ident { $($field:ident: $type:ty,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, bytemuck::Pod, bytemuck::Zeroable)]
        #[repr(C)]
        pub(crate) struct $name {
            $(pub $field: $type,)+
        }

        #[cfg(test)]
        impl $name {
            pub const LAYOUT: $crate::gpu::runtime::Layout = $crate::gpu::runtime::Layout {
                name: stringify!($name),
                size: size_of::<$name>(),
                fields: &[$((stringify!($field), stringify!($type), std::mem::offset_of!($name, $field)),)+],
            };
        }
    };
}
pub(crate) use parameters;

#[cfg(test)]
pub(crate) struct Layout {
    pub name: &'static str,
    pub size: usize,
    /// The name, the type and the offset of each.
    pub fields: &'static [(&'static str, &'static str, usize)],
}
