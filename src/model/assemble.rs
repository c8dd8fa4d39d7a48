//! Applies the table of families to a checkpoint's tensors and settings.

use super::Model;
use super::family::{EMBEDDING_MARKS, FAMILIES, Factor, GGUF_NAMES, Names, PLAIN, SIDE_TABLES, Scales};
use super::gguf;
use super::header::Container;
use super::identity::Identity;
use super::tensors::{self, Tensors};
use crate::error::{Error, ErrorKind, Result, error};
use crate::table::{Embedding, Head, Table};

/// Tensor names, given by the caller or found.
#[derive(Clone, Debug, Default)]
pub(super) struct Chosen {
    pub embedding: Option<String>,
    pub head: Option<String>,
    pub bias: Option<String>,
}

/// A checkpoint's identity, and the tensors that it has under its family's names.
struct Survey {
    identity: Identity,
    gguf: bool,
    /// The first names that were looked for.
    expected: Names,
    found: Chosen,
}

impl Survey {
    fn take(source: &dyn Tensors) -> Result<Self> {
        let identity = Identity::new(source.container(), source.settings())?;
        let gguf = source.container() == Container::Gguf;
        let names: Vec<Names> = match identity.family {
            _ if gguf => vec![GGUF_NAMES],
            Some(family) => vec![family.names],
            None => FAMILIES.iter().map(|family| family.names).collect(),
        };
        let find = |list: fn(&Names) -> &[&str]| {
            names.iter().flat_map(list).find(|name| source.has(name)).map(|&name| name.into())
        };
        let found = Chosen {
            embedding: find(|names| names.embedding),
            head: find(|names| names.head),
            bias: find(|names| names.bias),
        };
        Ok(Survey { identity, gguf, expected: names[0], found })
    }

    fn no_tables(&self, source: &dyn Tensors) -> Error {
        let (embedding, head, listing) = (self.expected.embedding[0], self.expected.head[0], tensors::listing(source));
        error!(
            Model,
            "there is no embedding or head under a known name, such as {embedding:?} or {head:?}; name them by hand. {listing}"
        )
    }

    /// One end's table. The inner error is a type or a size that bookend does not read, which spares the other end.
    fn open(
        &self,
        source: &mut dyn Tensors,
        chosen: &Option<String>,
        found: &Option<String>,
    ) -> Result<Option<Result<Table>>> {
        let Some(name) = chosen.as_ref().or(found.as_ref()) else { return Ok(None) };
        match tensors::table(source, name) {
            Err(error) if error.kind() != ErrorKind::Unsupported => return Err(error),
            Ok(table) if chosen.is_none() && self.identity.family.is_some() => {
                self.identity.check(&table).map(|()| Ok(table))
            }
            table => Ok(table),
        }
        .map(Some)
    }

    /// The tables of both ends, from those that the checkpoint has.
    fn tie(&self, source: &dyn Tensors, tables: [Option<Result<Table>>; 2]) -> Result<[Result<Table>; 2]> {
        let Identity { family, tied, .. } = self.identity;
        let may_tie =
            family.is_some_and(|family| family.ties_anyway) || tied.or(family.map(|family| family.tied)) != Some(false);
        Ok(match tables {
            [None, None] => return Err(self.no_tables(source)),
            [None, Some(head)] => {
                match source.names().iter().find(|name| EMBEDDING_MARKS.iter().any(|mark| name.contains(mark))) {
                    Some(name) => [
                        Err(error!(
                            Model,
                            "the model has no embedding under a known name; if it is {name:?}, name that by hand"
                        )),
                        head,
                    ],
                    None => [head.clone(), head],
                }
            }
            [Some(embedding), None] if may_tie => [embedding.clone(), embedding],
            [Some(embedding), None] => {
                let name = self.expected.head[0];
                [
                    embedding,
                    Err(error!(
                        Model,
                        "the model has no head: by config.json its tables are not tied, but there is no tensor {name:?}"
                    )),
                ]
            }
            // Some checkpoints store a tied table twice.
            [Some(Ok(embedding)), Some(Ok(head))] if embedding.equals(&head) => [Ok(embedding.clone()), Ok(embedding)],
            [Some(embedding), Some(head)] => [embedding, head],
        })
    }

    /// The scales to apply, and a warning if they are in doubt.
    fn scales(&self, source: &dyn Tensors, tied: bool) -> (Scales, Option<String>) {
        let Some(family) = self.identity.family else {
            let lack = match &self.identity.name {
                Some(name) => format!("the family {name:?} is unknown"),
                None => format!("no family is named by {}", self.identity.origin),
            };
            return (PLAIN, Some(format!("{lack}, so the model's scales and soft-cap are unknown; none is applied")));
        };
        if self.gguf {
            let lost = (tied && family.baked.is_some())
                .then(|| "a tied GGUF of this family does not record its logit scale; none is applied".into());
            return (family.gguf, lost);
        }
        (family.baked.filter(|_| source.is_mlx()).unwrap_or(family.config), None)
    }

    /// The scale of a tensor that the caller named and that is not the model's embedding, or `None` if it is.
    fn side_table(&self, chosen: &Chosen) -> Option<Factor> {
        let name = chosen.embedding.as_ref()?;
        let is_other = chosen.head.is_none() && self.found.embedding.as_ref().is_some_and(|usual| usual != name);
        SIDE_TABLES
            .iter()
            .find(|(ending, _)| name.ends_with(ending))
            .map(|&(_, factor)| factor)
            .or(is_other.then_some(Factor::One))
    }
}

pub(super) fn assemble(source: &mut dyn Tensors, chosen: &Chosen) -> Result<Model> {
    let survey = Survey::take(source)?;
    let Survey { identity, found, .. } = &survey;
    let blame = |error: Error| error.in_file(identity.origin);
    if let (Some(factor), Some(name)) = (survey.side_table(chosen), &chosen.embedding) {
        let table = tensors::table(source, name)?;
        let embedding =
            identity.factor(factor, table.width(), false).and_then(|scale| Embedding::new(table).with_scale(scale));
        return Ok(Model {
            family: identity.name.clone(),
            ..Model::from_tables(Some(embedding.map_err(blame)?), None)?
        });
    }

    let tables =
        [survey.open(source, &chosen.embedding, &found.embedding)?, survey.open(source, &chosen.head, &found.head)?];
    let tied = tables[1].is_none();
    let [embedding, head] = survey.tie(source, tables)?;
    let width = embedding.as_ref().or_else(|first| head.as_ref().map_err(|_| first.clone()))?.width();
    let (scales, doubt) = survey.scales(source, tied);
    let factors = [scales.embedding, scales.logits].map(|factor| identity.factor(factor, width, tied).map_err(blame));
    let ([embedding_scale, logit_scale], soft_cap) = (factors, identity.soft_cap(scales).map_err(blame)?);

    let embedding = match embedding {
        Ok(table) => Ok(Embedding::new(table).with_scale(embedding_scale?).map_err(blame)?),
        Err(lack) => Err(lack),
    };
    let head = match head {
        Ok(table) => {
            let head = Head::new(table)
                .with_scale(logit_scale?)
                .and_then(|head| head.with_soft_cap(soft_cap))
                .map_err(blame)?;
            match chosen.bias.as_ref().or(found.bias.as_ref()) {
                Some(name) => Ok(head.with_bias(tensors::vector(source, name)?)?),
                None => Ok(head),
            }
        }
        Err(lack) => Err(lack),
    };
    let lacks = [embedding.as_ref().err(), head.as_ref().err()].into_iter().flatten().map(Error::to_string);
    let warnings: Vec<_> = doubt.into_iter().chain(lacks).collect();
    warnings.iter().for_each(|warning| log::warn!("{warning}"));
    let tokens = if survey.gguf { gguf::token_count(source.settings())? } else { None };
    Model { embedding, head, family: identity.name.clone(), warnings }.checked()?.with_token_count(tokens)
}

/// The rows and the width of the head, or else of the embedding, from headers alone and whatever their type.
pub(super) fn shape(source: &mut dyn Tensors, chosen: &Chosen) -> Result<[u64; 2]> {
    let survey = Survey::take(source)?;
    let names = [&chosen.head, &survey.found.head, &chosen.embedding, &survey.found.embedding];
    let name = names.into_iter().flatten().next().ok_or_else(|| survey.no_tables(source))?;
    tensors::shape(source, name)
}
