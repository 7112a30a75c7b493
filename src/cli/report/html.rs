//! The HTML report. It has no scripts and loads nothing, and every name from a model is escaped.

use html_escape::encode_safe as escaped;

use crate::diagnostic::{Printable, join};
use crate::verify::{Check, Layer, Verdict};

const WIDTH: f64 = 960.0;
const HEIGHT: f64 = 300.0;
const LEFT: f64 = 56.0;
const MARGIN: f64 = 28.0;
/// The powers of ten that the plot spans. Errors beyond them lie on its edges.
const EXPONENTS: (i32, i32) = (-8, 0);

fn text(text: &str) -> String {
    escaped(&Printable(text).to_string()).into_owned()
}

pub fn page(title: &str, checks: &[Check]) -> String {
    let (title, style) = (text(title), include_str!("style.css"));
    let sections = join(checks.iter().enumerate().map(|(number, check)| section(number, check)), "");
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n<meta name=\"viewport\" content=\"width=device-width\">\n\
         <title>Verification of {title}</title>\n<style>\n{style}</style>\n<h1>Verification of {title}</h1>\n{sections}</html>\n"
    )
}

fn section(number: usize, check: &Check) -> String {
    let verdict = match &check.verdict {
        Verdict::Verified { largest_error } => {
            format!("<p><b>Verified.</b> The largest error in an output is {largest_error:.1e}.</p>")
        }
        Verdict::NotVerified { reason, .. } => format!("<p><b class=\"bad\">Not verified:</b> {}.</p>", text(reason)),
        Verdict::Differs { message, first } => {
            let first = first.iter().map(|layer| {
                format!(
                    "<p>The first tensor that differs is <code>{}</code>: {}.</p>",
                    text(&layer.tensor),
                    text(&layer.values)
                )
            });
            format!("<p><b class=\"bad\">Differs:</b> {}.</p>{}", text(message), join(first, ""))
        }
    };
    let notes = join(check.notes.iter().map(|note| format!("<p>Note: {}.</p>", text(note))), "");
    let layers = if check.layers.is_empty() {
        String::new()
    } else {
        losses(check) + &plot(number, check) + &table(number, check)
    };
    format!("<h2>{}</h2>\n{verdict}{notes}\n{layers}", text(&check.place()))
}

fn losses(check: &Check) -> String {
    const SHOWN: usize = 10;
    let item = |(layer, loss): (&Layer, f64)| {
        format!("<li><code>{}</code> ({}): {loss:.1e}\n", text(&layer.tensor), layer.operator)
    };
    match join(check.largest_losses().into_iter().take(SHOWN).map(item), "") {
        items if items.is_empty() => items,
        items => {
            format!("<p>The layers that lose most. <code>--keep-float</code> spares them.</p>\n<ol>\n{items}</ol>\n")
        }
    }
}

fn class(layer: &Layer, check: &Check) -> &'static str {
    if check.tolerance.is_some_and(|tolerance| layer.error > tolerance) { " class=\"bad\"" } else { "" }
}

fn plot(number: usize, check: &Check) -> String {
    let (low, high) = (f64::from(EXPONENTS.0), f64::from(EXPONENTS.1));
    let y = |error: f64| MARGIN + (HEIGHT - 2.0 * MARGIN) * (high - error.log10().clamp(low, high)) / (high - low);
    let x = |at: usize| LEFT + (WIDTH - LEFT) * (at as f64 + 0.5) / check.layers.len() as f64;
    let rule = |error: f64, class: &str| {
        format!("<line{class} x1=\"{LEFT}\" x2=\"{WIDTH}\" y1=\"{0:.1}\" y2=\"{0:.1}\"/>", y(error))
    };
    let label =
        |x: f64, y: f64, label: &str| format!("<text x=\"{x}\" y=\"{y:.1}\" text-anchor=\"end\">{label}</text>");
    let mut parts = Vec::new();
    for exponent in (EXPONENTS.0..=EXPONENTS.1).step_by(2) {
        let (error, edge) = (
            10f64.powi(exponent),
            if exponent == EXPONENTS.0 {
                "≤ "
            } else if exponent == EXPONENTS.1 {
                "≥ "
            } else {
                ""
            },
        );
        parts.push(rule(error, "") + &label(LEFT - 8.0, y(error) + 4.0, &format!("{edge}1e{exponent}")));
    }
    parts.extend(
        check
            .tolerance
            .map(|tolerance| rule(tolerance, " class=\"bad\"") + &label(WIDTH, y(tolerance) - 6.0, "tolerance")),
    );
    parts.push(label(WIDTH, HEIGHT - 6.0, "operators, in order →"));
    let layers = || check.layers.iter().enumerate();
    parts.push(format!(
        "<polyline points=\"{}\"/>",
        join(layers().map(|(at, layer)| format!("{:.1},{:.1}", x(at), y(layer.error))), " ")
    ));
    parts.extend(layers().map(|(at, layer)| {
        let (class, name, error) = (class(layer, check), text(&layer.tensor), layer.error);
        let dot = format!(
            "<circle{class} cx=\"{:.1}\" cy=\"{:.1}\" r=\"3.5\"><title>{name}: {error:.1e}</title></circle>",
            x(at),
            y(error)
        );
        format!("<a href=\"#layer-{number}-{at}\">{dot}</a>")
    }));
    let measure = match check.layers.iter().any(|layer| layer.loss.is_some()) {
        true => "root mean square error, as a share of its own root mean square",
        false => "largest error, as a share of its largest magnitude",
    };
    format!(
        "<p>Each tensor's {measure}:</p>\n\
         <svg viewBox=\"0 0 {WIDTH} {HEIGHT}\" aria-label=\"The error layer by layer\">\n{}\n</svg>\n",
        parts.join("\n")
    )
}

fn table(number: usize, check: &Check) -> String {
    let rows = check.layers.iter().enumerate().map(|(at, layer)| {
        let Layer { tensor, op, operator, error, values, .. } = layer;
        let cells = format!("<td>{}<td>{}<td>{}<td>{operator}<td>{error:.1e}", at + 1, text(tensor), text(op));
        format!("<tr id=\"layer-{number}-{at}\"{} title=\"{}\">{cells}\n", class(layer, check), text(values))
    });
    format!("<table>\n<tr><th>#<th>Tensor<th>TensorFlow op<th>Operator<th>Error\n{}</table>\n", join(rows, ""))
}
