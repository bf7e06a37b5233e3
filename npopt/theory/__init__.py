"""The analytic objective |∂P_FA/∂η_net|, and the choices that minimise it."""
