//! The attributes of the toolbus SDK. The `toolbus` crate re-exports and documents them.
#![expect(missing_docs, reason = "the docs are on the re-exports, where their examples can be compiled")]

mod definition;
mod items;
mod options;
mod params;

use proc_macro::TokenStream;
use quote::{ToTokens, quote};
use syn::{Error, Item};

use self::options::Kind;

#[proc_macro_attribute]
pub fn tool(options: TokenStream, item: TokenStream) -> TokenStream {
    free_function(Kind::Tool, options, item)
}

#[proc_macro_attribute]
pub fn prompt(options: TokenStream, item: TokenStream) -> TokenStream {
    free_function(Kind::Prompt, options, item)
}

#[proc_macro_attribute]
pub fn resource(options: TokenStream, item: TokenStream) -> TokenStream {
    free_function(Kind::Resource, options, item)
}

#[proc_macro_attribute]
pub fn items(options: TokenStream, item: TokenStream) -> TokenStream {
    expand(item, |item| match item {
        _ if !options.is_empty() => Err(misuse("`#[items]` takes no options; put them on each function")),
        Item::Impl(block) => items::of_impl(block),
        Item::Mod(module) => items::of_module(module),
        _ => Err(misuse("`#[items]` goes on an `impl` block or on a `mod { … }`")),
    })
}

fn free_function(kind: Kind, options: TokenStream, item: TokenStream) -> TokenStream {
    expand(item, |item| {
        let Item::Fn(function) = item else {
            return Err(misuse(&format!(
                "`#[{kind}]` goes on a function; for an `impl` block or a module, use `#[items]`"
            )));
        };
        let name = function.sig.ident.clone();
        let definition = definition::of(kind, options.into(), &function.attrs, &mut function.sig, false)?;
        Ok(quote!(::toolbus::__glue::file!(#name, #definition);))
    })
}

/// Emits the item and what `generate` adds. The item is kept on a misuse too, so that the misuse
/// is the only error.
fn expand(item: TokenStream, generate: impl FnOnce(&mut Item) -> syn::Result<proc_macro2::TokenStream>) -> TokenStream {
    let Ok(mut parsed) = syn::parse::<Item>(item.clone()) else { return item };
    let added = generate(&mut parsed).unwrap_or_else(Error::into_compile_error);
    parsed.into_token_stream().into_iter().chain(added).collect::<proc_macro2::TokenStream>().into()
}

fn misuse(message: &str) -> Error {
    Error::new(proc_macro2::Span::call_site(), message)
}
