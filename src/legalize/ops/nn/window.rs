//! The attributes that image ops share: the order of the axes, and how a window slides.

use anyhow::{Result, bail, ensure};

use crate::diagnostic::Diagnostic;
use crate::ir::{Builder, Padding, Type, Value};
use crate::kernels::{self, Edges, Slide};
use crate::legalize::Attrs;
use crate::tensor::Tensor;

/// The most positions that a window may reach over where a lowering lists them.
const MAX_SPAN: usize = 1 << 16;

pub fn listed_span(slide: Slide, taps: usize) -> Result<usize> {
    let span = slide.span(taps)?;
    ensure!(span <= MAX_SPAN, "a window reaches over {span} positions; the limit is {MAX_SPAN}");
    Ok(span)
}

/// Where the channels are. The builtins and the kernels all have them last.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    ChannelsLast,
    ChannelsFirst,
}

impl Format {
    pub fn read(attrs: &mut Attrs) -> Result<Self> {
        let (last, first) = (Self::ChannelsLast, Self::ChannelsFirst);
        let names = [
            ("NHWC", last),
            ("NCHW", first),
            ("NDHWC", last),
            ("NCDHW", first),
            ("CHANNELS_LAST", last),
            ("CHANNELS_FIRST", first),
        ];
        attrs.choice("data_format", &names)
    }

    pub fn channel_axis(self, rank: usize) -> Result<usize> {
        ensure!(rank >= 2, "a tensor of rank {rank} has no batch and channels");
        Ok(if self == Self::ChannelsFirst { 1 } else { rank - 1 })
    }

    /// The permutation that puts the channels last.
    pub fn order(self, rank: usize) -> Result<Vec<usize>> {
        let channels = self.channel_axis(rank)?;
        Ok((0..rank).filter(|&axis| axis != channels).chain([channels]).collect())
    }

    /// Applies a routine that has the channels last.
    pub fn eval(self, x: &Tensor, routine: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
        let order = self.order(x.rank())?;
        kernels::transpose(&routine(&kernels::transpose(x, &order)?)?, &kernels::inverse_permutation(&order))
    }

    /// Emits operators that have the channels last.
    pub fn lower(
        self,
        b: &mut Builder,
        x: Value,
        emit: impl FnOnce(&mut Builder, Value) -> Result<Value>,
    ) -> Result<Value> {
        let order = self.order(b[x].rank())?;
        let x = b.transpose(x, &order)?;
        let result = emit(b, x)?;
        b.transpose(result, &kernels::inverse_permutation(&order))
    }

    /// One positive number for each axis, with the channels' last.
    pub fn per_axis(self, name: &str, values: &[usize], rank: usize) -> Result<Vec<usize>> {
        let valid = values.len() == rank && values.iter().all(|value| (1..=i32::MAX as usize).contains(value));
        ensure!(valid, "`{name}` must hold {rank} positive numbers, but it is {values:?}");
        Ok(self.order(rank)?.into_iter().map(|axis| values[axis]).collect())
    }
}

/// How a window moves over an image.
#[derive(Clone)]
pub struct Geometry {
    pub format: Format,
    /// One for each axis, with the channels' last.
    pub slides: Vec<Slide>,
}

impl Geometry {
    pub fn read(attrs: &mut Attrs) -> Result<Self> {
        let (strides, dilations): (Vec<usize>, _) = (attrs.get("strides")?, attrs.or("dilations", Vec::new())?);
        Self::with_steps(attrs, &strides, &dilations)
    }

    /// For the ops that call their dilations `rates`.
    pub fn read_with_rates(attrs: &mut Attrs) -> Result<Self> {
        let (strides, rates): (Vec<usize>, Vec<usize>) = (attrs.get("strides")?, attrs.get("rates")?);
        Self::with_steps(attrs, &strides, &rates)
    }

    /// No `dilations` stand for ones.
    pub fn with_steps(attrs: &mut Attrs, strides: &[usize], dilations: &[usize]) -> Result<Self> {
        let (format, rank) = (Format::read(attrs)?, strides.len());
        let strides = format.per_axis("strides", strides, rank)?;
        let dilations =
            if dilations.is_empty() { vec![1; rank] } else { format.per_axis("dilations", dilations, rank)? };
        let explicit: Vec<usize> = attrs.or("explicit_paddings", Vec::new())?;
        let edges: Vec<Edges> = match attrs.get::<String>("padding")?.as_str() {
            "SAME" => vec![Edges::Same; rank],
            "VALID" => vec![Edges::VALID; rank],
            "EXPLICIT" if explicit.len() == 2 * rank => format
                .order(rank)?
                .iter()
                .map(|axis| Edges::Explicit(explicit[2 * axis], explicit[2 * axis + 1]))
                .collect(),
            "EXPLICIT" => bail!("`explicit_paddings` must hold {} numbers", 2 * rank),
            other => bail!("`padding` is `{other}`, and not one of `SAME`, `VALID`, `EXPLICIT`"),
        };
        let slides =
            (0..rank).map(|axis| Slide { stride: strides[axis], dilation: dilations[axis], edges: edges[axis] });
        Ok(Self { format, slides: slides.collect() })
    }

    /// The slides along the `N` axes between the batch and the channels, which are the only ones that may move.
    pub fn spatial<const N: usize>(&self) -> Result<[Slide; N]> {
        match &self.slides[..] {
            [batch, spatial @ .., channels] if spatial.len() == N => {
                ensure!(
                    batch.is_identity(1) && channels.is_identity(1),
                    "a window cannot move over the batch or the channels"
                );
                Ok(std::array::from_fn(|axis| spatial[axis]))
            }
            _ => bail!("`strides` must hold {} numbers", N + 2),
        }
    }
}

/// The amounts that `slide` states, or none where the builtin works them out.
pub fn explicit_edges(slide: &Slide) -> [usize; 2] {
    match slide.edges {
        Edges::Same => [0, 0],
        Edges::Explicit(before, after) => [before, after],
    }
}

/// Refuses a volume where SAME windows leave two or more positions over. TensorFlow's CPU kernels for three axes
/// then centre the windows, and its compiled kernels do not, so the model has no one meaning.
pub fn check_volume(x: &Type, windows: &[(usize, Slide)]) -> Result<()> {
    for (size, &(taps, slide)) in x.shape.iter().skip(1).zip(windows).filter(|_| x.rank() == 5) {
        if slide.most_left_over(size.known(), taps) >= 2 {
            let message = format!(
                "TensorFlow's kernels differ on where SAME windows of {taps} lie at a stride of {}",
                slide.stride
            );
            bail!(
                Diagnostic::new("ambiguous-padding", message).help("use VALID padding, after a Pad if one is needed")
            );
        }
    }
    Ok(())
}

/// Applies explicit padding to the axes from 1 on, and gives the padding that is left to the builtin.
pub fn pad_explicitly(b: &mut Builder, x: Value, slides: &[Slide], filler: f64) -> Result<(Value, Padding)> {
    ensure!(b[x].rank() == slides.len() + 2, "expected a tensor of rank {}, found {}", slides.len() + 2, b[x].ty);
    let edges: Vec<[usize; 2]> =
        [[0, 0]].into_iter().chain(slides.iter().map(explicit_edges)).chain([[0, 0]]).collect();
    Ok((b.pad_with(x, &edges, filler)?, builtin_padding(slides)))
}

pub fn builtin_padding(slides: &[Slide]) -> Padding {
    if slides.iter().any(|slide| slide.edges == Edges::Same) { Padding::Same } else { Padding::Valid }
}
