mod ask;
mod calling;
mod changing;
mod compiler;
mod declaring;
mod errors;
mod validation;
