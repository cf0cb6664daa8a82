"""Chess with an economy, as entities and as prompts. The rules are python-chess's."""

from envs.extras import require_extra

require_extra("chess", "chess", "env=chess")
