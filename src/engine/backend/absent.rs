//! The seam in a build with no GPU. `gpu/` says what each item does.

use crate::cpu::Cpu;
use crate::device::DeviceInfo;
use crate::engine::loading::Loading;
use crate::engine::parts::{HeadPart, Parts};
use crate::engine::screen::Screen;
use crate::engine::search::Search;
use crate::engine::{Counters, Engine, Options};
use crate::error::{Error, Result};
use crate::lookup::{Bags, Grid, Step, Terms};
use crate::model::Model;
use crate::placement::{Offer, Race};
use crate::table::{Head, Table};

/// Defines types that have no values, with methods that so can never be called.
macro_rules! uninhabited {
    ($($type:ident { $($(@$async:ident)? fn $method:ident($($argument:ty),*) -> $output:ty;)* })+) => {$(
        #[derive(Clone)]
        pub(crate) enum $type {}

        impl $type {
            $(pub $($async)? fn $method(&self, $(_: $argument),*) -> $output {
                match *self {}
            })*
        }
    )+};
}

uninhabited! {
    Adapter {}
    OpenGpu {
        fn info() -> &DeviceInfo;
        fn is_tuned() -> bool;
        fn offer(Option<u64>) -> Offer;
        fn can_screen(&Head) -> bool;
        @async fn add_terms(Terms<'_>, &mut [&mut [f32]]) -> usize;
        @async fn trainable(Table, Option<u64>) -> Result<TrainableOnGpu>;
    }
    EmbeddingOnGpu {
        fn works() -> bool;
        fn is_direct(Bags<'_>) -> bool;
        @async fn gather(Bags<'_>, Grid, &mut [u8]) -> Result<bool>;
    }
    HeadOnGpu {
        fn works() -> bool;
        fn has_rows() -> bool;
        fn collect_reports(&Parts, &HeadPart) -> ();
        @async fn project(&[f32], &mut [&mut [f32]]) -> Result<bool>;
        @async fn search(&mut Search<'_>) -> Result<()>;
        @async fn adapt(&Cpu, &Screen) -> Result<Counters>;
        fn finish_sketch() -> ();
    }
    TrainableOnGpu {
        @async fn step(Step, &[u32], &[f32]) -> Result<()>;
        @async fn gather(Bags<'_>, Grid, &mut [u8]) -> Result<()>;
    }
}

impl OpenGpu {
    pub async fn open(adapter: &Adapter, _: &DeviceInfo, _: &Options) -> Result<Self> {
        match *adapter {}
    }
}

#[derive(Default)]
pub(crate) struct Links {}

impl Links {
    pub fn count(&self) -> usize {
        0
    }

    pub fn fault(&self) -> Option<&Error> {
        None
    }

    pub fn prefetch(&self, _: &[u32]) -> bool {
        false
    }
}

pub(crate) async fn adapters() -> Vec<(DeviceInfo, Adapter)> {
    Vec::new()
}

pub(crate) async fn load(engine: &Engine, model: &Model) -> Result<Loading> {
    engine.load_on_cpu(model).map(Loading::from)
}

pub(crate) fn race(_: &Engine, _: &Model) -> Option<Race> {
    None
}
