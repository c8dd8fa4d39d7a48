//! A run's results as CSV, a line for each, with the JSON's own keys as the columns.

use serde_json::Value;

use crate::outcome::Outcome;

const OF_RESULT: &str = "op device device_kind placement format rows width batch states tables may_be_cached load_ms \
    median_ms min_ms p10_ms p90_ms samples kernel_ms gb_per_s gflop_per_s bound ceiling_share kernel_ceiling_share";
const OF_DEVICE: [&str; 4] = ["backend", "driver", "threads", "read_gb_per_s"];

fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        // A spreadsheet would run it as a formula.
        Value::String(text) if text.trim_start().starts_with(['=', '+', '-', '@']) => format!("'{text}"),
        Value::String(text) => text.clone(),
        Value::Array(values) => values.iter().map(cell).collect::<Vec<_>>().join(" "),
        other => other.to_string(),
    }
}

pub fn csv(run: &Value) -> Outcome<String> {
    let mut sheet = csv::Writer::from_writer(Vec::new());
    sheet.write_record(OF_RESULT.split(' ').chain(OF_DEVICE))?;
    for result in run["results"].as_array().into_iter().flatten() {
        let device = &run["devices"][result["device_index"].as_u64().unwrap_or(0) as usize];
        sheet.write_record(
            OF_RESULT.split(' ').map(|key| &result[key]).chain(OF_DEVICE.map(|key| &device[key])).map(cell),
        )?;
    }
    Ok(String::from_utf8(sheet.into_inner()?)?)
}

#[test]
fn a_name_that_is_a_formula_stays_text() {
    let run =
        serde_json::json!({ "devices": [{ "driver": "a, \"b\"" }], "results": [{ "op": "embed", "device": "=1+1" }] });
    let text = csv(&run).unwrap();
    let line = csv::Reader::from_reader(text.as_bytes()).into_records().next().unwrap().unwrap();
    assert_eq!([&line[0], &line[1], &line[24]], ["embed", "'=1+1", "a, \"b\""]);
}
