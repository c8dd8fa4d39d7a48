//! The roofline plot: each projection's rate against its flops a byte, under its device's ceilings. Both axes are logarithmic.

use super::entry::{Entry, escaped};
use super::figure;

const SIZE: [f64; 2] = [760.0, 420.0];
/// Left, right, top and bottom.
const FRAME: [f64; 4] = [64.0, 744.0, 12.0, 372.0];

/// The powers of ten that a plot spans, and the pixels that they go to.
struct Axis {
    powers: [f64; 2],
    pixels: [f64; 2],
}

impl Axis {
    fn around(values: impl Iterator<Item = f64>, pixels: [f64; 2]) -> Axis {
        let [least, most] = values
            .map(f64::log10)
            .fold([f64::MAX, f64::MIN], |[least, most], power| [least.min(power), most.max(power)]);
        Axis { powers: [(least - 0.05).floor(), (most + 0.05).ceil()], pixels }
    }

    fn at(&self, value: f64) -> f64 {
        let share = (value.log10() - self.powers[0]) / (self.powers[1] - self.powers[0]);
        self.pixels[0] + share * (self.pixels[1] - self.pixels[0])
    }

    fn ticks(&self) -> impl Iterator<Item = f64> {
        (self.powers[0] as i32..=self.powers[1] as i32).map(|power| 10f64.powi(power))
    }
}

fn is_plottable(value: &f64) -> bool {
    (1e-9..1e12).contains(value)
}

pub(super) fn roofline(entries: &[Entry<'_>]) -> String {
    let points = entries.iter().flat_map(|entry| {
        entry.projections().filter_map(move |result| {
            let rate = result.gflop_per_s.filter(is_plottable)?;
            Some((entry, result, Some(rate / result.gb_per_s?).filter(is_plottable)?, rate))
        })
    });
    let points: Vec<_> = points.collect();
    if points.is_empty() {
        return "<p>No projection was timed.</p>".into();
    }
    let roofs = entries.iter().flat_map(|entry| {
        let ceilings = entry.device.ceilings;
        let rates = [(ceilings.gflop_per_s, "roof"), (ceilings.int8_gop_per_s, "roof bytes")].into_iter();
        rates.filter_map(move |(rate, class)| {
            Some((entry, ceilings.read_gb_per_s.filter(is_plottable)?, rate.filter(is_plottable)?, class))
        })
    });
    let roofs: Vec<_> = roofs.collect();
    let [left, right, top, bottom] = FRAME;
    let x = Axis::around(points.iter().map(|point| point.2), [left, right]);
    let y = Axis::around(points.iter().map(|point| point.3).chain(roofs.iter().map(|roof| roof.2)), [bottom, top]);

    let mut marks = String::new();
    for (at, tick) in x.ticks().map(|tick| (x.at(tick), tick)) {
        marks += &format!(
            "<path class=grid d=\"M{at:.1} {top}V{bottom}\"/><text x={at:.1} y={} text-anchor=middle>{tick}</text>",
            bottom + 18.0
        );
    }
    for (at, tick) in y.ticks().map(|tick| (y.at(tick), tick)) {
        marks += &format!(
            "<path class=grid d=\"M{left} {at:.1}H{right}\"/><text x={} y={:.1} text-anchor=end>{tick}</text>",
            left - 6.0,
            at + 4.0
        );
    }
    for (Entry { class: colour, .. }, bandwidth, rate, class) in roofs {
        // It starts where it enters the frame, and turns at the ridge.
        let [first, last] = x.powers.map(|power| 10f64.powf(power));
        let start = first.max(10f64.powf(y.powers[0]) / bandwidth).min(last);
        let corners = [start, (rate / bandwidth).clamp(start, last), last];
        let corners =
            corners.map(|flops| format!("{:.1},{:.1}", x.at(flops), y.at(rate.min(flops * bandwidth)).min(bottom)));
        marks += &format!("<polyline class=\"{class} {colour}\" points=\"{}\"/>\n", corners.join(" "));
    }
    for (Entry { class, title, .. }, result, flops, rate) in points {
        let case = format!(
            "{}, {} × {}, batch {}: {} GFLOP/s",
            escaped(&result.format),
            result.rows,
            result.width,
            result.batch,
            figure(rate)
        );
        marks += &format!(
            "<circle class={class} cx={:.1} cy={:.1} r=4><title>{title}\n{case}</title></circle>\n",
            x.at(flops),
            y.at(rate)
        );
    }
    let ([width, height], middle) = (SIZE, [(left + right) / 2.0, (top + bottom) / 2.0]);
    format!(
        "<svg viewBox=\"0 0 {width} {height}\" role=img aria-label=\"Roofline plot\">{marks}\
         <text x={} y={} text-anchor=middle>flops for each byte of the table</text>\
         <text transform=\"translate(14 {}) rotate(-90)\" text-anchor=middle>GFLOP/s</text></svg>",
        middle[0],
        height - 8.0,
        middle[1]
    )
}
