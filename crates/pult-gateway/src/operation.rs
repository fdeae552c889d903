//! The APIs that a call can ask for.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Chat,
    Completion,
    Embedding,
    Response,
    Message,
    TokenCount,
    Speech,
    Transcription,
    AudioTranslation,
    ImageGeneration,
    ImageEdit,
    ImageVariation,
    Rerank,
}

/// Whose errors, headers and list of models a caller expects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Openai,
    Anthropic,
}

/// How a stream names its events, and how it ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wire {
    /// Unnamed chunks with `choices`, and then `[DONE]`.
    Choices,
    Responses,
    Messages,
    /// Audio and images, whose streams end with their body.
    Media,
}

impl Operation {
    const ALL: [Self; 13] = [
        Self::Chat,
        Self::Message,
        Self::Response,
        Self::Embedding,
        Self::Completion,
        Self::TokenCount,
        Self::Rerank,
        Self::Speech,
        Self::Transcription,
        Self::AudioTranslation,
        Self::ImageGeneration,
        Self::ImageEdit,
        Self::ImageVariation,
    ];

    pub fn at(path: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|operation| operation.path() == path)
    }

    /// Below `/v1` here, and below its base URL at a provider.
    pub const fn path(self) -> &'static str {
        match self {
            Self::Chat => "/chat/completions",
            Self::Completion => "/completions",
            Self::Embedding => "/embeddings",
            Self::Response => "/responses",
            Self::Message => "/messages",
            Self::TokenCount => "/messages/count_tokens",
            Self::Speech => "/audio/speech",
            Self::Transcription => "/audio/transcriptions",
            Self::AudioTranslation => "/audio/translations",
            Self::ImageGeneration => "/images/generations",
            Self::ImageEdit => "/images/edits",
            Self::ImageVariation => "/images/variations",
            Self::Rerank => "/rerank",
        }
    }

    /// Its `gen_ai.operation.name`. The conventions name only the first three.
    pub const fn name_in_traces(self) -> &'static str {
        match self {
            Self::Chat | Self::Response | Self::Message => "chat",
            Self::Completion => "text_completion",
            Self::Embedding => "embeddings",
            Self::TokenCount => "count_tokens",
            Self::Speech => "speech",
            Self::Transcription | Self::AudioTranslation => "transcription",
            Self::ImageGeneration | Self::ImageEdit | Self::ImageVariation => "image",
            Self::Rerank => "rerank",
        }
    }

    pub const fn dialect(self) -> Dialect {
        match self {
            Self::Message | Self::TokenCount => Dialect::Anthropic,
            _ => Dialect::Openai,
        }
    }

    /// `None` for one that never streams.
    pub const fn wire(self) -> Option<Wire> {
        match self {
            Self::Chat | Self::Completion => Some(Wire::Choices),
            Self::Response => Some(Wire::Responses),
            Self::Message => Some(Wire::Messages),
            Self::Embedding | Self::TokenCount | Self::Rerank => None,
            _ => Some(Wire::Media),
        }
    }

    pub const fn takes_files(self) -> bool {
        matches!(self, Self::Transcription | Self::AudioTranslation | Self::ImageEdit | Self::ImageVariation)
    }

    /// Its answer may be sound or plain text instead of JSON.
    pub const fn gives_files(self) -> bool {
        matches!(self, Self::Speech | Self::Transcription | Self::AudioTranslation)
    }
}
