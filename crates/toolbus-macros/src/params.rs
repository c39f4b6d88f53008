//! A function's parameters: their names on the wire, their docs, defaults and constraints.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{Attribute, Error, Expr, ExprLit, Lit, Meta, Pat, PatType, Result, Token, Type};

use crate::options::{check, doc};

const FORMS: &[&str] = &[
    "default",
    "default = value",
    "rename = \"…\"",
    "minimum = 1",
    "maximum = 100",
    "exclusive_minimum = 0",
    "exclusive_maximum = 1",
    "multiple_of = 5",
    "min_length = 1",
    "max_length = 80",
    "pattern = \"^…$\"",
    "format = \"date\"",
    "min_items = 1",
    "max_items = 10",
    "unique_items",
    "title = \"…\"",
    "examples = [value]",
    "header = \"Region\"",
];

pub(crate) struct Param {
    pub name: String,
    /// A statement that adds the parameter to `__signature`.
    pub declare: TokenStream,
    /// An expression that takes the owned value from `__call`.
    pub extract: TokenStream,
    /// What to put before the value when it is passed, such as `&`.
    pub borrow: TokenStream,
}

/// Removes the attributes that only we understand. Rust allows no doc comment on a parameter.
pub(crate) fn take_attributes(param: &mut PatType) -> Vec<Attribute> {
    param
        .attrs
        .extract_if(.., |attribute| {
            ["doc", "arg", "serde", "schemars"].iter().any(|name| attribute.path().is_ident(name))
        })
        .collect()
}

impl Param {
    pub fn new(param: &PatType, attributes: &[Attribute]) -> Result<Self> {
        let mut name = name_in(&param.pat).unwrap_or_default();
        if let Some(foreign) =
            attributes.iter().find(|attribute| !["doc", "arg"].iter().any(|name| attribute.path().is_ident(name)))
        {
            return Err(Error::new_spanned(
                foreign,
                "on a parameter, write `#[arg(…)]`, as in `#[arg(default, rename = \"…\", maximum = 9)]`",
            ));
        }
        let (ty, borrow) = owned(&param.ty)?;
        let mut default = quote!(::std::option::Option::None);
        let mut keywords: Vec<_> =
            doc(attributes).map(|text| quote!(("description", #text.into()))).into_iter().collect();
        for attribute in attributes.iter().filter(|attribute| attribute.path().is_ident("arg")) {
            for option in attribute.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated)? {
                let key = check(&option, FORMS)?.to_string();
                let value = option.require_name_value().ok().map(|pair| &pair.value);
                match (&*key, value) {
                    ("rename", Some(Expr::Lit(ExprLit { lit: Lit::Str(text), .. }))) => name = text.value(),
                    ("rename", _) => return Err(Error::new_spanned(option, "write `rename = \"…\"`")),
                    ("default", _) => {
                        let value = match value {
                            Some(text @ Expr::Lit(ExprLit { lit: Lit::Str(_), .. })) => quote!(#text.into()),
                            Some(value) => quote!(#value),
                            None => quote!(::std::default::Default::default()),
                        };
                        default = quote!(::std::option::Option::Some(|| #value));
                        keywords.push(quote!(("default", ::toolbus::__glue::Pick::<#ty>(#value).published())));
                    }
                    _ => {
                        let keyword = if key == "header" { "x-mcp-header".into() } else { camel_case(&key) };
                        let value = value.map_or(quote!(true), ToTokens::to_token_stream);
                        keywords.push(quote!((#keyword, ::toolbus::__glue::json!(#value))));
                    }
                }
            }
        }
        if name.is_empty() && !matches!(*param.pat, Pat::Wild(_) | Pat::TupleStruct(_)) {
            return Err(Error::new_spanned(
                &param.pat,
                "give the parameter a plain name, which becomes the argument's",
            ));
        }
        let param = quote_spanned!(param.ty.span()=> <#ty as ::toolbus::__glue::Param<_>>);
        let argument = quote!(::toolbus::__glue::Argument(#name, #default));
        Ok(Self {
            declare: quote!(#param::declare(__signature, #argument, ::toolbus::__glue::keywords([#(#keywords),*]));),
            extract: quote!(#param::extract(__call, #argument)?),
            name,
            borrow,
        })
    }
}

/// The name that a pattern binds, as in `id`, `_id` or `OrderId(id)`.
fn name_in(pattern: &Pat) -> Option<String> {
    match pattern {
        Pat::Ident(binding) => Some(binding.ident.unraw().to_string().trim_start_matches('_').to_owned()),
        Pat::TupleStruct(tuple) if tuple.elems.len() == 1 => name_in(&tuple.elems[0]),
        _ => None,
    }
}

/// The type that is extracted for a parameter, and how to pass it.
fn owned(ty: &Type) -> Result<(TokenStream, TokenStream)> {
    let (owned, borrow) = match ty {
        Type::Reference(syn::TypeReference { elem, mutability, .. }) => {
            let owned = match &**elem {
                Type::Slice(syn::TypeSlice { elem, .. }) => quote!(::std::vec::Vec<#elem>),
                Type::Path(path) if path.path.is_ident("str") => quote!(::std::string::String),
                other => quote!(#other),
            };
            (owned, quote!(&#mutability))
        }
        Type::ImplTrait(_) => return Err(Error::new_spanned(ty, "a schema needs a concrete type, such as `String`")),
        other => (quote!(#other), quote!()),
    };
    match owned.to_string().replace(' ', "").replace("&'static", "").contains('&') {
        true => Err(Error::new_spanned(
            ty,
            "only the whole type can be borrowed; write `Option<String>` for `Option<&str>`",
        )),
        false => Ok((owned, borrow)),
    }
}

fn camel_case(name: &str) -> String {
    match name.split_once('_') {
        Some((first, second)) => format!("{first}{}{}", second[..1].to_uppercase(), &second[1..]),
        None => name.to_owned(),
    }
}
