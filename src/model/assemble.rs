//! Applies a checkpoint's family to the tensors that are found in it.

use super::family::{Factor, Family, Quirk, SIDE_TABLES, UNTIED};
use super::find::{self, Chosen, Found};
use super::header::Container;
use super::identity::Identity;
use super::tensors::{self, Tensors, listed_tokens};
use super::{Model, gguf, onnx, packed, tables};
use crate::error::{Error, ErrorKind, Result, ensure, error};
use crate::memory;
use crate::table::{Embedding, Head, Table};

struct Assembly<'a> {
    source: &'a mut dyn Tensors,
    identity: Identity,
    chosen: &'a Chosen,
    warnings: Vec<String>,
}

fn no_tables(source: &dyn Tensors) -> Error {
    error!(
        Model,
        "there is no embedding or head under a known name, such as \"model.embed_tokens.weight\" or \
         \"lm_head.weight\"; name them by hand. {}",
        tensors::listing(source)
    )
}

impl Assembly<'_> {
    fn factor(&self, factor: Factor, width: usize, tied: bool) -> Result<f32> {
        self.identity.factor(factor, width, tied).map_err(|error| error.in_file(self.identity.origin))
    }

    /// The model of a tensor that the caller named and that is not its embedding, or `None` if there is no such.
    fn side_table(&mut self) -> Result<Option<Model>> {
        let Some(name) = &self.chosen.embedding else { return Ok(None) };
        let [usual, _] = find::tables(self.source, &self.identity, &Chosen::default()).ends;
        let is_other = self.chosen.head.is_none() && matches!(usual, Some(Ok(usual)) if usual != *name);
        let known = SIDE_TABLES.iter().find(|(ending, _)| name.ends_with(ending)).map(|&(_, factor)| factor);
        let Some(factor) = known.or(is_other.then_some(UNTIED.embedding)) else { return Ok(None) };
        let table = tables::table(self.source, name, None)?;
        let scale = self.factor(factor, table.width(), false)?;
        let model = Model::from_tables(Some(Embedding::new(table).with_scale(scale)?), None)?;
        Ok(Some(Model { family: self.identity.name.clone(), ..model }))
    }

    /// One end's table. The inner error spares the other end: a type or a size that bookend does not read, or doubt.
    fn open(&mut self, name: &Option<Result<String>>, is_chosen: bool) -> Result<Option<Result<Table>>> {
        let Some(Ok(name)) = name else { return Ok(name.clone().and_then(Result::err).map(Err)) };
        let table = match tables::table(self.source, name, self.identity.table_width()) {
            Err(error) if error.kind() == ErrorKind::Unsupported => return Ok(Some(Err(error))),
            table => table?,
        };
        let contradiction = self.identity.contradiction(name, [table.rows(), table.width()].map(|size| size as u64));
        if let Some(contradiction) = contradiction.filter(|_| !is_chosen && self.identity.family.is_some()) {
            ensure!(!self.identity.is_held_to_settings(), Model, "{contradiction}");
            self.warnings.push(contradiction);
        }
        Ok(Some(Ok(table)))
    }

    /// The tables of both ends, from those that the checkpoint has.
    fn tie(&self, tables: [Option<Result<Table>>; 2]) -> Result<[Result<Table>; 2]> {
        let ties_anyway = matches!(self.identity.family, Some(Family { quirk: Some(Quirk::TiesAnyway), .. }));
        Ok(match tables {
            [None, None] => return Err(no_tables(self.source)),
            [None, Some(head)] => [head.clone(), head],
            [Some(embedding), None] => match find::packed_head(self.source) {
                Some(name) => [embedding, Err(packed::unread(self.source, name))],
                None if ties_anyway || self.identity.tied != Some(false) => [embedding.clone(), embedding],
                None => {
                    let lack = "by config.json its tables are not tied, but there is no tensor \"lm_head.weight\"";
                    [embedding, Err(error!(Model, "the model has no head: {lack}"))]
                }
            },
            // Some checkpoints store a tied table twice.
            [Some(Ok(embedding)), Some(Ok(head))] if embedding.equals(&head) => [Ok(embedding.clone()), Ok(embedding)],
            [Some(Ok(embedding)), Some(Ok(head))] if embedding.width() != head.width() => {
                let (ours, theirs) = (embedding.width(), head.width());
                let lack = error!(Model, "the embedding is {ours} wide, but the head is {theirs}");
                if self.chosen.embedding.is_some() { return Err(lack) } else { [Err(lack), Ok(head)] }
            }
            [Some(embedding), Some(head)] => [embedding, head],
        })
    }

    /// The rules to apply.
    fn family(&mut self, tied: bool) -> Family {
        let Some(family) = self.identity.family else {
            self.warnings.insert(0, self.identity.doubt());
            return UNTIED;
        };
        match family.quirk {
            Some(Quirk::BakedByMlx(logits)) if self.source.is_mlx() => return Family { logits, ..UNTIED },
            Some(Quirk::BakedWithNoRecord) if tied => {
                self.warnings
                    .push("a tied GGUF of this family does not record its logit scale; none is applied".into());
            }
            _ => {}
        }
        family
    }

    /// The head's table with the factor that its family gives each row, if any.
    fn with_row_factors(&mut self, table: Table, quirk: Option<Quirk>) -> Result<Table> {
        let factors = match quirk {
            Some(Quirk::NormalisesRowsUnless([least, most])) if !(least..=most).contains(&table.rows()) => {
                table.inverse_lengths()
            }
            Some(Quirk::ScalesRows(part, factor)) => {
                let factor = self.factor(factor, table.width(), false)?;
                let factors = tensors::vector(self.source, &tensors::sibling(table.name().unwrap_or_default(), part))?;
                Some(memory::collected(factors.iter().map(|each| each * factor))?)
            }
            _ => return Ok(table),
        };
        Ok(factors.and_then(|factors| table.with_row_factors(factors)).unwrap_or_else(|| {
            let lack = "this family scales each of the head's rows, which bookend does only for floats on the host";
            self.warnings.push(format!("{lack}; the logits are without those factors"));
            table
        }))
    }

    /// `name` is the head's own tensor, if it has one.
    fn head(&mut self, table: Table, name: Option<&str>, family: &Family) -> Result<Head> {
        let mut scale = self.factor(family.logits, table.width(), name.is_none())?;
        // GGUF keeps the factor of a whole NVFP4 table apart.
        if self.source.container() == Container::Gguf && name.is_some() && self.source.has("output.scale") {
            scale *= tensors::vector(self.source, "output.scale")?.first().unwrap_or(&1.0);
        }
        let cap = self.identity.soft_cap(family).map_err(|error| error.in_file(self.identity.origin))?;
        let bias = self.chosen.bias.clone().or_else(|| find::bias(self.source, name, table.rows()));
        let head = Head::new(self.with_row_factors(table, family.quirk)?).with_scale(scale)?.with_soft_cap(cap)?;
        let head = match self.source.container() {
            Container::Gguf => head.with_suppressed(gguf::suppressed(self.source.settings())),
            Container::Safetensors | Container::Onnx => head,
        };
        bias.map_or(Ok(head.clone()), |name| head.with_bias(tensors::vector(self.source, &name)?))
    }

    /// How many of the head's rows are no padding, where that is known.
    fn token_count(&mut self, family: &Family) -> Result<Option<u64>> {
        if self.source.container() == Container::Gguf {
            return gguf::token_count(self.source.settings());
        }
        if matches!(family.quirk, Some(Quirk::HasNoPadding)) {
            return Ok(None);
        }
        let listed = listed_tokens(self.source, &mut self.warnings)?;
        Ok(listed.into_iter().chain(self.identity.unpadded_rows()).min())
    }
}

pub(super) fn assemble(source: &mut dyn Tensors, chosen: &Chosen, reads_tokenizer: bool) -> Result<Model> {
    if let Some(graph) = source.graph() {
        return onnx::assemble(source, &graph, chosen, reads_tokenizer);
    }
    let identity = Identity::new(source.container(), source.settings())?;
    let mut assembly = Assembly { source, identity, chosen, warnings: Vec::new() };
    if let Some(model) = assembly.side_table()? {
        return Ok(model);
    }
    let Found { ends, doubt } = find::tables(assembly.source, &assembly.identity, chosen);
    let tables =
        [assembly.open(&ends[0], chosen.embedding.is_some())?, assembly.open(&ends[1], chosen.head.is_some())?];
    let [embedding, head] = assembly.tie(tables)?;
    if let (Err(lack), Err(_)) = (&embedding, &head) {
        return Err(lack.clone());
    }
    let head_name = ends[1].as_ref().and_then(|name| name.as_deref().ok());
    let family = assembly.family(head_name.is_none());
    let embedding = match embedding {
        Ok(table) => {
            let scale = assembly.factor(family.embedding, table.width(), head_name.is_none())?;
            Ok(Embedding::new(table).with_scale(scale)?)
        }
        Err(lack) => Err(lack),
    };
    let head = match head {
        Ok(table) => Ok(assembly.head(table, head_name, &family)?),
        Err(lack) => Err(lack),
    };
    let counts_tokens = head.is_ok() && (reads_tokenizer || assembly.source.container() == Container::Gguf);
    let tokens = if counts_tokens { assembly.token_count(&family)? } else { None };

    let Assembly { identity, mut warnings, .. } = assembly;
    warnings.extend(doubt);
    warnings.extend([embedding.as_ref().err(), head.as_ref().err()].into_iter().flatten().map(Error::to_string));
    warnings.iter().for_each(|warning| log::warn!("{warning}"));
    Model { embedding, head, family: identity.name, warnings, files: Default::default() }
        .checked()?
        .with_token_count(tokens)
}

/// The rows and the width of the head, or else of the embedding, from headers alone and whatever their type.
pub(super) fn shape(source: &mut dyn Tensors, chosen: &Chosen) -> Result<[u64; 2]> {
    if let Some(graph) = source.graph() {
        return onnx::shape(source, &graph, chosen);
    }
    let identity = Identity::new(source.container(), source.settings())?;
    let [embedding, head] = find::tables(source, &identity, chosen).ends;
    let name = head.or(embedding).ok_or_else(|| no_tables(source))??;
    tables::shape(source, &name, identity.table_width())
}
