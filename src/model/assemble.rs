//! From a checkpoint's tensors and settings to its two ends.

use kernels::format::Format;

use super::adapter::{self, Weights};
use super::family::{Factor, Family, PER_LAYER_TABLES, Quirk, UNTIED};
use super::find::{self, Chosen, Found};
use super::header::Container;
use super::identity::Identity;
use super::names::{self, EMBEDDING, HEAD, Role};
use super::tensors::{self, Tensors};
use super::{Model, draft, keys, mlx, onnx, packed, quirks, rotation, siblings, tables, unsampled};
use crate::error::{Error, ErrorKind, Result, ensure, error};
use crate::table::{Doubt, Embedding, Head, Table, Unknown};

const BORROWED: &str = "a draft model takes it from its target";

struct Assembly<'a> {
    source: &'a mut dyn Tensors,
    identity: Identity,
    chosen: &'a Chosen,
    notes: Vec<String>,
}

/// A table as the checkpoint has it.
#[derive(Clone)]
struct Stored {
    table: Table,
    /// A tensor beside it that could change it.
    unread: Option<String>,
}

fn no_tables(source: &dyn Tensors) -> Error {
    error!(
        Model,
        "there is no embedding or head under a known name, such as \"model.embed_tokens.weight\" or \
         \"lm_head.weight\"; name them by hand. {}",
        tensors::listing(source)
    )
}

/// Keeps a form that bookend does not read from failing the other end too.
fn sparing<T>(outcome: Result<T>) -> Result<Result<T>> {
    match outcome {
        Err(error) if error.kind() != ErrorKind::Unsupported => Err(error),
        outcome => Ok(outcome),
    }
}

fn name_of(found: &Found) -> Option<&str> {
    found.as_ref()?.as_deref().ok()
}

impl Assembly<'_> {
    fn factor(&self, factor: Factor, width: usize, tied: bool) -> Result<f32> {
        self.identity.factor(factor, width, tied).map_err(|error| error.in_file(self.identity.origin))
    }

    fn quirk(&self) -> Option<Quirk> {
        self.identity.family?.quirk
    }

    /// `width` is the model's, for a table that should have it.
    fn stored(&mut self, name: &str, role: &Role, width: Option<u64>) -> Result<Stored> {
        let table = tables::table(self.source, name, width)?;
        let is_quantised = !matches!(table.format(), Format::F32 | Format::F16 | Format::BF16);
        rotation::refuse(self.source, &self.identity, role, is_quantised)?;
        let mut later = Vec::new();
        // A head's bias is no part of its rows.
        later.extend((*role == HEAD || EMBEDDING.place(names::outer_module_of(name)).is_none()).then_some("bias"));
        if *role == HEAD {
            later.extend((self.source.container() == Container::Gguf).then_some("scale"));
            later.extend(quirks::part_of_head(self.quirk()));
        }
        Ok(Stored { table, unread: siblings::unread(self.source, &self.identity, name, &later)? })
    }

    /// One end's table. The inner error spares the other end.
    fn open(&mut self, found: &Found, role: &Role, is_chosen: bool) -> Result<Option<Result<Stored>>> {
        let Some(Ok(name)) = found else { return Ok(found.clone().and_then(Result::err).map(Err)) };
        let stored = sparing(self.stored(name, role, self.identity.table_width()))?;
        let is_a_drafts = *role == HEAD && draft::map(self.source, Some(name)).is_some();
        Ok(Some(stored.and_then(|stored| {
            let rows = if is_a_drafts { u64::MAX } else { stored.table.rows() as u64 };
            match self.identity.contradiction(name, [rows, stored.table.width() as u64]).filter(|_| !is_chosen) {
                Some(cause) => {
                    Err(error!(Model, "{cause}; if that is the {} even so, say so with {}", role.what, role.by_hand()))
                }
                None => Ok(stored),
            }
        })))
    }

    /// Why the only table, which was found for one end, is not the other's too.
    fn why_not_tied(&self, table: &Table, lacking: &Role) -> Option<&'static str> {
        let says_tied = self.identity.tied == Some(true);
        if table.name().is_some_and(|name| name.starts_with("base_model.")) {
            return Some("these are an adapter's tensors, which need the model's own files beside them");
        }
        match self.quirk() {
            Some(Quirk::BorrowsHead) => Some(BORROWED),
            Some(Quirk::GathersFromHead | Quirk::TiesAnyway) => None,
            _ if *lacking == HEAD => (self.identity.tied == Some(false))
                .then_some("by config.json its tables are not tied, but there is no tensor \"lm_head.weight\""),
            // A table that the caller has named serves as they say.
            _ if self.chosen.head.is_some() && self.identity.tied.is_none() => None,
            _ => (!says_tied || draft::map(self.source, table.name()).is_some())
                .then_some("nothing says that it is tied to the head"),
        }
    }

    /// The tables of both ends, from those that the checkpoint has.
    fn tie(&self, tables: [Option<Result<Stored>>; 2]) -> Result<[Result<Stored>; 2]> {
        let in_place_of = |lacking: &Role, other: &Result<Stored>| {
            let other = other.clone()?;
            let Some(cause) = self.why_not_tied(&other.table, lacking) else { return Ok(other) };
            let (what, name, way) = (lacking.what, other.table.name().unwrap_or_default(), lacking.by_hand());
            Err(error!(Model, "the model has no {what}: {cause}. If it is {name:?}, say so with {way}"))
        };
        Ok(match tables {
            [None, None] => return Err(no_tables(self.source)),
            [None, Some(head)] => [in_place_of(&EMBEDDING, &head), head],
            [Some(embedding), None] => match find::part_of_head(self.source) {
                Some(name) => [embedding, Err(packed::unread(self.source, name))],
                None => [embedding.clone(), in_place_of(&HEAD, &embedding)],
            },
            // Some checkpoints store a tied table twice.
            [Some(Ok(embedding)), Some(Ok(head))] if embedding.table.equals(&head.table) => {
                let table = embedding.table.clone();
                [Ok(embedding), Ok(Stored { table, ..head })]
            }
            [Some(embedding), Some(head)] => [embedding, head],
        })
    }

    /// The rules to apply.
    fn family(&self) -> Family {
        match self.identity.family {
            Some(Family { quirk: Some(Quirk::BakedByMlx(logits)), .. }) if mlx::has_written(self.source) => {
                Family { logits, ..UNTIED }
            }
            Some(family @ Family { quirk: Some(Quirk::FinishesOnlyWith(tensor)), .. }) if !self.source.has(tensor) => {
                Family { logits: UNTIED.logits, cap: None, ..family }
            }
            family => family.unwrap_or(UNTIED),
        }
    }

    /// The model of a tensor that the caller has named, and that is not its embedding.
    fn side_table(&mut self, name: &str) -> Result<Model> {
        let Stored { table, unread } = self.stored(name, &EMBEDDING, None)?;
        let base = Weights { tables: [Ok(table), Err(error!(Input, "the model has no head"))], bias: None };
        let Weights { tables: [table, _], .. } =
            adapter::apply(self.source, [Some(name); 2], false, base, &mut self.notes);
        let (table, module) = (table?, names::outer_module_of(name));

        let per_layer = PER_LAYER_TABLES.iter().find(|(end, _)| module.ends_with(end)).map(|&(_, factor)| factor);
        let is_gemma = self.identity.name.as_ref().is_some_and(|name| name.starts_with("gemma"));
        let factor = per_layer.filter(|_| is_gemma).unwrap_or(UNTIED.embedding);
        let mut doubts = Vec::from_iter(unread.map(|name| unread_beside(Unknown::EmbeddingScale, &name)));
        if per_layer.is_some() && self.identity.family.is_none() {
            doubts
                .push(Unknown::EmbeddingScale.because("Gemma scales a table of this name, and the family is unknown"));
        } else if EMBEDDING.place(module).is_some() {
            doubts.extend(self.second_embedding(name, table.width())?);
            let unknown = keys::doubts(self.source, &self.identity).into_iter();
            doubts.extend(unknown.filter(|doubt| doubt.unknown == Unknown::EmbeddingScale));
        }
        let scale = self.factor(factor, table.width(), false)?;
        let model = Model::from_tables(Some(Embedding::new(table).with_scale(scale)?.doubting(doubts)), None)?;
        Model { family: self.identity.name.clone(), notes: self.notes.clone(), ..model }.checked()
    }

    /// `name` is the head's tensor, unless the checkpoint has only the embedding's.
    fn head(&mut self, table: Table, bias: Option<Vec<f32>>, name: Option<&str>, is_tied: bool) -> Result<Head> {
        let family = self.family();
        let mut scale = self.factor(family.logits, table.width(), is_tied)?;
        // GGUF keeps the factor of a whole NVFP4 table apart.
        let own_scale = name.map(|name| names::sibling(name, "scale")).filter(|name| self.source.has(name));
        if let Some(name) = own_scale.filter(|_| self.source.container() == Container::Gguf) {
            let factors = tensors::vector(self.source, &name)?;
            ensure!(factors.len() == 1, Unsupported, "tensor {name:?} has {} values; expected one", factors.len());
            scale *= factors[0];
        }
        let cap = self.identity.soft_cap(&family).map_err(|error| error.in_file(self.identity.origin))?;
        let head = Head::new(table).with_scale(scale)?.with_soft_cap(cap)?;
        bias.map_or(Ok(head.clone()), |bias| head.with_bias(bias))
    }

    /// What is unknown about an embedding that the caller has named, and that is not the model's own.
    fn second_embedding(&self, name: &str, width: usize) -> Result<Option<Doubt>> {
        let is_scaled = self.factor(self.family().embedding, width, false)? != 1.0;
        let cause = format_args!("the model scales its embedding, and {name:?} is a second one");
        Ok(is_scaled.then(|| Unknown::EmbeddingScale.because(cause)))
    }

    /// The same for a head.
    fn second_head(&self, name: &str, width: usize) -> Result<Option<Doubt>> {
        let family = self.family();
        let is_scaled = self.factor(family.logits, width, false)? != 1.0 || self.identity.soft_cap(&family)?.is_some();
        let cause = format_args!("the model scales or caps its logits, and {name:?} is a second head");
        Ok((is_scaled || quirks::changes_head(family.quirk)).then(|| Unknown::LogitScaleOrCap.because(cause)))
    }

    fn model(&mut self, reads_tokenizer: bool) -> Result<Model> {
        let chosen = self.chosen;
        let found = find::tables(self.source, &self.identity, chosen);
        let is_any_chosen = chosen.embedding.is_some() || chosen.head.is_some();
        let usual =
            if is_any_chosen { find::tables(self.source, &self.identity, &Chosen::default()) } else { found.clone() };
        let is_other = |name: &&str| name_of(&usual[0]).is_some_and(|usual| usual != *name) || !self.source.has(name);
        let second_embedding = chosen.embedding.as_deref().filter(is_other);
        if let Some(name) = chosen.embedding.as_deref() {
            let is_per_layer = PER_LAYER_TABLES.iter().any(|(end, _)| names::outer_module_of(name).ends_with(end));
            if is_per_layer || second_embedding.is_some() && chosen.head.is_none() {
                return self.side_table(name);
            }
        }
        let own = [name_of(&found[0]), name_of(&found[1])];
        let may_be_tied = self.identity.tied.unwrap_or(usual[1].is_none());
        let usual_heads = [name_of(&usual[1]), name_of(&usual[0]).filter(|_| may_be_tied)];
        let second_head =
            chosen.head.as_deref().filter(|name| usual_heads != [None; 2] && !usual_heads.contains(&Some(name)));
        let has_one_tensor = own[1].is_none() || own[1] == name_of(&usual[0]);

        let opened = [
            self.open(&found[0], &EMBEDDING, chosen.embedding.is_some())?,
            self.open(&found[1], &HEAD, chosen.head.is_some())?,
        ];
        let stored = self.tie(opened)?;
        let unread = stored.each_ref().map(|stored| stored.as_ref().ok()?.unread.clone());
        let tables = stored.map(|stored| stored.map(|stored| stored.table));
        let bias = match (&tables[1], second_head) {
            (Err(_), _) => None,
            _ if chosen.bias.is_some() => chosen.bias.clone(),
            (_, Some(name)) => Some(names::sibling(name, "bias")).filter(|name| self.source.has(name)),
            (Ok(table), None) => find::bias(self.source, own[1], table.rows()),
        };
        let bias = bias.map(|name| tensors::vector(self.source, &name)).transpose()?;
        let is_tied =
            self.identity.tied != Some(false) && matches!(&tables, [Ok(first), Ok(second)] if first.is(second));
        let Weights { tables: [embedding, head], bias } =
            adapter::apply(self.source, own, is_tied, Weights { tables, bias }, &mut self.notes);

        let (mut for_embedding, mut for_head): (Vec<_>, Vec<_>) = keys::doubts(self.source, &self.identity)
            .into_iter()
            .partition(|doubt| doubt.unknown == Unknown::EmbeddingScale);
        for_embedding.splice(0..0, unread[0].as_ref().map(|name| unread_beside(Unknown::EmbeddingScale, name)));
        for_head.splice(0..0, unread[1].as_ref().map(|name| unread_beside(Unknown::LogitScale, name)));

        let is_borrowed = matches!(self.quirk(), Some(Quirk::BorrowsEmbedding)) && chosen.embedding.is_none();
        let embedding = match embedding {
            _ if is_borrowed => Err(error!(Model, "the model has no embedding: {BORROWED}")),
            Ok(table) => {
                let second = second_embedding.map(|name| self.second_embedding(name, table.width()));
                for_embedding.extend(second.transpose()?.flatten());
                let scale = self.factor(self.family().embedding, table.width(), has_one_tensor)?;
                Ok(Embedding::new(table).with_scale(scale)?.doubting(for_embedding))
            }
            Err(lack) => Err(lack),
        };
        let head = match head {
            Ok(table) => sparing(self.head(table, bias, own[1], has_one_tensor).and_then(|head| {
                let head = match second_head {
                    Some(name) => {
                        for_head.extend(self.second_head(name, head.table().width())?);
                        head
                    }
                    None => quirks::apply(self.source, &self.identity, head, own[1].filter(|_| !has_one_tensor))?,
                };
                let embedded = embedding.as_ref().ok().map(|embedding| embedding.table().rows());
                Ok(self.with_ids(head, own[1], embedded, reads_tokenizer)?.doubting(for_head))
            }))?,
            Err(lack) => Err(lack),
        };
        let model = Model::opened(embedding, head, chosen, std::mem::take(&mut self.notes))?;
        Ok(Model { family: self.identity.name.clone(), ..model })
    }

    /// Gives a head the ids of its tokens, and says which of those are never drawn.
    fn with_ids(
        &mut self,
        head: Head,
        name: Option<&str>,
        embedded: Option<usize>,
        reads_tokenizer: bool,
    ) -> Result<Head> {
        let head = match draft::map(self.source, name) {
            Some(map) => draft::over_target(self.source, &self.identity, &map, &head, embedded)?,
            None => head,
        };
        let reads_tokenizer = reads_tokenizer && !matches!(self.quirk(), Some(Quirk::HasNoPadding));
        let head = unsampled::with_padding(self.source, head, reads_tokenizer, self.identity.unpadded_rows())?;
        Ok(unsampled::with_suppressed(self.source, head))
    }
}

fn unread_beside(unknown: Unknown, name: &str) -> Doubt {
    unknown.because(format_args!("tensor {name:?} lies beside the table, and bookend does not know what it does"))
}

pub(super) fn assemble(source: &mut dyn Tensors, chosen: &Chosen, reads_tokenizer: bool) -> Result<Model> {
    if let Some(graph) = source.graph() {
        return onnx::assemble(source, &graph, chosen, reads_tokenizer);
    }
    let identity = Identity::new(source.container(), source.settings())?;
    Assembly { source, identity, chosen, notes: Vec::new() }.model(reads_tokenizer)
}

/// The rows and the width of the head, or else of the embedding, from headers alone and whatever their type.
pub(super) fn shape(source: &mut dyn Tensors, chosen: &Chosen) -> Result<[u64; 2]> {
    if let Some(graph) = source.graph() {
        return onnx::shape(source, &graph, chosen);
    }
    let identity = Identity::new(source.container(), source.settings())?;
    let [embedding, head] = find::tables(source, &identity, chosen);
    let name = match head {
        Some(Ok(name)) => name,
        doubted => embedding.or(doubted).ok_or_else(|| no_tables(source))??,
    };
    tables::shape(source, &name, identity.table_width())
}
