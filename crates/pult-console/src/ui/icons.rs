//! Line icons on a grid of 20.

use maud::{Markup, Render, html};

#[derive(Clone, Copy)]
pub enum Icon {
    Agent,
    Alert,
    Chart,
    Chat,
    Check,
    Copy,
    Cross,
    Cube,
    Dot,
    Down,
    Download,
    Folder,
    Gauge,
    Info,
    Key,
    Ledger,
    Lock,
    Menu,
    Overview,
    People,
    Plug,
    Plus,
    Policy,
    Pulse,
    Route,
    Server,
    SignOut,
    Steps,
    Theme,
    Token,
    Undo,
    Upload,
}

impl Icon {
    const fn path(self) -> &'static str {
        match self {
            Self::Agent => "M4 7h12v9H4zM10 7V3.5M7.5 10.5v2M12.5 10.5v2M1.5 11v2M18.5 11v2",
            Self::Alert => "M10 3l8 14H2zM10 8.5v3.5M10 14.5v.1",
            Self::Chart => "M3 3v14h14M7 13.5V10M11 13.5V6M15 13.5V8.5",
            Self::Chat => "M3 4h14v9.5H9L5.5 17v-3.5H3z",
            Self::Check => "M4 10.5l4 4 8-9",
            Self::Copy => "M7 7h10v10H7zM13 7V3H3v10h4",
            Self::Cross => "M5 5l10 10M15 5L5 15",
            Self::Cube => "M10 2.5l7 3.7v7.6l-7 3.7-7-3.7V6.2zM3 6.2l7 3.8 7-3.8M10 10v7.5",
            Self::Dot => "M10 8a2 2 0 100 4 2 2 0 000-4",
            Self::Down => "M6 8l4 4 4-4",
            Self::Download => "M10 3v10M6 9l4 4 4-4M4 17h12",
            Self::Folder => "M2.5 4.5h5l2 2.5h8v9h-15z",
            Self::Gauge => "M4 16a7.5 7.5 0 1112 0M10 12l3.5-4.5",
            Self::Info => "M10 2.5a7.5 7.5 0 100 15 7.5 7.5 0 000-15M10 9.5V14M10 6.5v.1",
            Self::Key => "M6.5 10a3.5 3.5 0 100 7 3.5 3.5 0 000-7M9 11l8-8M14.5 5.5l2.5 2.5M12 8l2 2",
            Self::Ledger => "M4.5 2.5h11v15h-11zM7.5 6.5h5M7.5 10h5M7.5 13.5h3",
            Self::Lock => "M4.5 9h11v8h-11zM7 9V6a3 3 0 016 0v3",
            Self::Menu => "M3 5h14M3 10h14M3 15h14",
            Self::Overview => "M3 3h5.5v7H3zM11.5 3H17v4h-5.5zM3 13h5.5v4H3zM11.5 10H17v7h-5.5z",
            Self::People => {
                "M7.5 3.5a3 3 0 100 6 3 3 0 000-6M2 17a5.5 5 0 0111 0M13.5 4a3 3 0 010 5.2M15 12.6a5 5 0 013 4.4"
            }
            Self::Plug => "M7 2.5v4M13 2.5v4M4.5 6.5h11v2a5.5 5.5 0 01-11 0zM10 14v4",
            Self::Plus => "M10 4v12M4 10h12",
            Self::Policy => {
                "M10 2.5l6.5 2.5v5c0 3.5-3 6.3-6.5 7.5C6.5 16.3 3.5 13.5 3.5 10V5zM7.3 10l2 2 3.5-4"
            }
            Self::Pulse => "M2 10h3.5L8 4l4 12 2.5-6H18",
            Self::Route => "M2.5 10H7l4-5h6M7 10l4 5h6M14.5 2.5L17 5l-2.5 2.5M14.5 12.5L17 15l-2.5 2.5",
            Self::Server => "M3 3.5h14V9H3zM3 11h14v5.5H3zM6 6.2v.1M6 13.7v.1",
            Self::SignOut => "M8 3H3.5v14H8M8 10h9.5M14 6.5l3.5 3.5-3.5 3.5",
            Self::Steps => "M2.5 5.5L4 7l2.5-3M2.5 13.5L4 15l2.5-3M10 5.5h7.5M10 13.5h7.5",
            Self::Theme => "M16.5 12A7 7 0 018 3.5a7 7 0 108.5 8.5",
            Self::Token => "M2.5 5h15v10h-15zM6 8.5h2.5v3H6zM11.5 8.5h3M11.5 11.5h3",
            Self::Undo => "M7 4L3.5 7.5 7 11M3.5 7.5H12a4.25 4.25 0 010 8.5H8",
            Self::Upload => "M10 13V3M6 7l4-4 4 4M4 17h12",
        }
    }
}

impl Render for Icon {
    fn render(&self) -> Markup {
        html! { svg.icon viewBox="0 0 20 20" aria-hidden="true" { path d=(self.path()) {} } }
    }
}
