//! The macro that turns the table's rows into code.

/// A row is
///
/// ```text
/// Name "NAME" = opcode (operand counts) options tag { slot field: type = default, .. }
///     .spec(..) .methods(..)
///     [version (release) if condition, ..];
/// ```
///
/// The last version whose condition holds applies. Conditions see the options as `$op` and the tensors as `$on`.
/// An internal operator has no opcode.
macro_rules! builtins {
    (|$op:ident, $on:ident| $(
        $(#[$doc:meta])*
        $name:ident $text:literal $(= $code:literal)? ($arity:expr)
        options $tag:literal { $($slot:literal $field:ident: $ty:ty $(= $default:expr)?),* }
        $(.$method:ident($($argument:expr),*))*
        [$($version:literal ($major:literal, $minor:literal) $(if $condition:expr)?),*];
    )*) => {
        /// The options of each operator.
        pub mod tfl {
            use super::*;

            $(
                $(#[$doc])*
                #[derive(Clone, Debug)]
                pub struct $name { $(pub $field: $ty),* }

                #[allow(clippy::derivable_impls, reason = "only some rows give defaults")]
                impl Default for $name {
                    fn default() -> Self {
                        Self { $($field: builtins!(@or $($default)?; Default::default())),* }
                    }
                }

                impl $name {
                    pub(super) fn fields(&self) -> impl PartialEq + std::hash::Hash {
                        [$(self.$field.to_field()),*] as [$crate::ir::Field; _]
                    }
                }

                impl From<$name> for Op {
                    fn from(options: $name) -> Op {
                        Op::$name(options)
                    }
                }
            )*
        }

        #[derive(Clone, Debug)]
        pub enum Op { $($name(tfl::$name)),* }

        impl PartialEq for Op {
            fn eq(&self, other: &Op) -> bool {
                match (self, other) {
                    $((Op::$name(a), Op::$name(b)) => a.fields() == b.fields(),)*
                    _ => false,
                }
            }
        }

        impl std::hash::Hash for Op {
            fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
                std::mem::discriminant(self).hash(state);
                match self { $(Op::$name(options) => options.fields().hash(state),)* }
            }
        }

        impl Op {
            /// Every operator, with default options.
            pub fn all() -> Vec<Op> {
                vec![$(Op::$name(Default::default())),*]
            }

            pub fn spec(&self) -> &'static Spec {
                match self {
                    $(Op::$name(_) => &const {
                        let code = builtins!(@or $(Some($code))?; None);
                        Spec::new($text, code, $tag, $arity)$(.$method($($argument),*))*
                    },)*
                }
            }

            pub fn semantics(&self) -> &dyn Semantics {
                match self { $(Op::$name(options) => options,)* }
            }

            pub fn settings(&self) -> Vec<Setting<'_>> {
                match self {
                    $(Op::$name(tfl::$name { $($field),* }) => vec![$(Setting {
                        name: stringify!($field),
                        slot: $slot,
                        value: $field,
                        is_default: $field.to_field() == tfl::$name::default().$field.to_field(),
                    }),*],)*
                }
            }

            /// The same operator with the options that a file gives.
            pub fn with_fields(&self, read: FieldReader) -> anyhow::Result<Op> {
                Ok(match self {
                    $(Op::$name(tfl::$name { $($field),* }) => Op::$name(tfl::$name {
                        $($field: OptionValue::from_field(read($slot, $field.to_field())?)?),*
                    }),)*
                })
            }

            #[cfg(test)]
            pub(super) fn version_numbers(&self) -> &'static [i32] {
                match self { $(Op::$name(_) => &[$($version),*],)* }
            }

            /// The lowest version that serves this use. An internal operator has none.
            #[expect(unused_variables, reason = "few conditions read the options")]
            pub fn version(&self, $on: &Usage) -> Option<Version> {
                let versions: &[(bool, Version)] = match self {
                    $(Op::$name($op) => &[$(
                        (builtins!(@or $($condition)?; true), Version { number: $version, release: [$major, $minor] })
                    ),*],)*
                };
                versions.iter().rfind(|version| version.0).map(|version| version.1)
            }
        }
    };
    (@or $given:expr; $fallback:expr) => { $given };
    (@or ; $fallback:expr) => { $fallback };
}
pub(super) use builtins;
