//! The forms that results are written in.

use super::{Run, page, sheet, tables};
use crate::outcome::Outcome;

#[derive(Clone, Copy)]
pub enum Form {
    Terminal,
    Json,
    Csv,
    Markdown,
    Page,
}

impl Run {
    pub fn as_text(&self, form: Form) -> Outcome<String> {
        Ok(match form {
            Form::Terminal => tables::terminal(self),
            Form::Json => format!("{:#}\n", self.json),
            Form::Csv => sheet::csv(&self.json)?,
            Form::Markdown => tables::markdown(self),
            Form::Page => page::page(std::slice::from_ref(self)),
        })
    }
}
